import json

import pytest
import torch

import hamflow
from hamflow import Jump
from hamflow.cli import main
from hamflow.envs import KnownEnv
from hamflow.errors import SettingError
from hamflow.evaluation.accuracy import Judge
from hamflow.objectives.generator import exact_rate
from hamflow.parallel.comparison import compare
from hamflow.problems import TASKS
from hamflow.reference import solve
from hamflow.training import new_agent


def test_the_coefficients_are_those_of_the_observation(sde):
    jump = Jump(lambda x, a: 2 + 0 * x, lambda x, a, generator: a, lambda x, a: 3 + 0 * x)
    env = sde(observe=torch.exp, jumps=jump, episode_duration=None, horizon=2.0)
    rows = KnownEnv(env, 8, 0).rollout(3).reshape(-1)
    x, time, a = rows["observation"][:, 0].log(), rows["observation"][:, 1], rows["action"][:, 0]
    rate = exact_rate(
        lambda y: y[:, 1] * y[:, 0].log() ** 2, rows["observation"], rows["next"], 0.5
    )
    moved = 2 * x * (a - x / 2) + 0.36 + 2 * ((x + a) ** 2 - x**2) - 0.5 * x**2
    assert rate == pytest.approx(-(x**2) - a**2 / 2 + 6 + x**2 + time * moved, abs=1e-3)


@pytest.mark.slow
def test_the_generator_learns_a_horizon_from_few_transitions():
    env, judge = hamflow.make("lq", horizon=2.0), Judge(TASKS["lq"](horizon=2.0), 0.0)
    settings = {
        "decisions": 20_000,
        "updates": 1_500,
        "batch_size": 256,
        "evaluations": 1,
        "depth": 2,
    }
    agent = hamflow.train("picard", env, generator=True, direct=True, **settings)
    assert judge.value_error(agent) < 0.02 and judge.return_gap(agent) < 0.03
    trained, untrained = (hamflow.hjb_residual(x, env) for x in (agent, new_agent("picard", env)))
    assert trained.rms < 0.1 * untrained.rms and trained.terminal_rms < 0.1 * untrained.terminal_rms


@pytest.mark.slow
def test_the_generator_takes_the_bias_of_long_holds_out_of_q():
    env, judge = hamflow.make("lq", clock=hamflow.clocks.Regular(0.4)), Judge(TASKS["lq"](), 0.0)
    settings = {
        "decisions": 30_000,
        "updates": 1_400,
        "batch_size": 256,
        "evaluations": 1,
        "depth": 2,
    }
    plain = hamflow.train("picard", env, richardson=False, **settings)
    exact = hamflow.train("picard", env, generator=True, **settings)
    assert judge.rate_error(exact) < judge.rate_error(plain) / 3


@pytest.mark.parametrize(("states", "temperature"), [(1, 0.0), (1, 0.2), (6, 0.0)])
def test_the_residual_is_zero_at_the_optimum_and_shows_a_wrong_level(states, temperature):
    env = hamflow.make("lq", states=states)
    agent = new_agent("picard", env, temperature=temperature)
    exact = solve(TASKS["lq"](states), temperature)
    agent.model.value = lambda x: exact.value(x) - 1
    found = hamflow.hjb_residual(agent, env, 32)
    # Far out the bounds bind, which the Riccati solution ignores.
    is_near = abs(found.observations).max(1) < 4
    assert is_near.sum() > 16
    assert found.residuals[is_near] == pytest.approx(0.8, abs=0.005)


def test_the_residual_averages_over_random_jumps(sde):
    jump = Jump(lambda x, a: 1 + 0 * x, lambda x, a, g: 0.6 * torch.randn(x.shape, generator=g))
    # On a quadratic V, these jumps cost what the diffusion of lq does.
    env = sde(diffusion=lambda x, a: 0 * x, jumps=jump)
    agent = new_agent("picard", env, discount_rate=0.8)
    agent.model.value = solve(TASKS["lq"]()).value
    # One draw would give about 1, and leaving the jumps out 0.14 with no scatter.
    residuals = hamflow.hjb_residual(agent, env, 64).residuals
    assert abs(residuals.mean()) < 0.03 and residuals.std() < 0.15


@pytest.mark.slow
def test_merton_s_investor_is_learned():
    agent = hamflow.train("picard", "merton", decisions=1_200_000, updates=4_500, evaluations=1)
    assert Judge(TASKS["merton"](), 0.0).start_error(agent) < 0.1
    assert agent.act([0.0]) == pytest.approx([0.64, 0.0728], rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "budget", "bounds"),
    [
        # With a smaller budget its V is right on some runs and far off on others.
        ("execution", {}, {"value_error": 0.1, "return_gap": 0.5}),
        (
            "market-making",
            {"decisions": 300_000, "updates": 1_500, "batch_size": 256, "depth": 2},
            {"value_error": 0.03, "return_gap": 0.1},
        ),
        # Its best policy gains so little that only the whole budget finds it.
        (
            "hjb-100",
            {"decisions": 200_000, "updates": 3_000, "batch_size": 128, "lanes": 128, "probes": 2},
            {"value_error": 0.6, "start_error": 0.06},
        ),
    ],
)
def test_a_task_with_a_horizon_is_learned(name, budget, bounds):
    env, judge = hamflow.make(name), Judge(TASKS[name](), 0.0)
    agent = hamflow.train("picard", env, evaluations=1, **budget)
    for measure, bound in bounds.items():
        error = getattr(judge, measure)
        assert error(agent) < bound < error(new_agent("picard", env)), measure


@pytest.mark.parametrize("name", ["execution", "market-making", "hjb-100"])
def test_a_task_s_run_is_saved_with_all_that_it_brings(name, tiny, tmp_path):
    agent = hamflow.train("picard", name, out=tmp_path, **tiny | {"lanes": 4, "updates": 4})
    seen = hamflow.make(name).reset()["observation"]
    assert torch.equal(hamflow.load(tmp_path).value(seen), agent.value(seen))


@pytest.mark.slow
def test_a_task_without_a_soft_solution_is_compared_by_the_hard_flow(tmp_path, capsys):
    compare("merton", out=tmp_path, decisions=4_096, updates=20, evaluations=2)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert "return_gap" in summary["hard"] and "soft" not in summary
    assert main(["eval", str(tmp_path / "hard"), "--residual"]) == 0
    assert "hjb_residual" in capsys.readouterr().out


def test_what_the_generator_cannot_do_is_refused(tiny):
    with pytest.raises(SettingError, match="needs the drift"):
        hamflow.train("picard", "Pendulum-v1", generator=True)
    with pytest.raises(SettingError, match="second derivatives"):
        hamflow.train("picard", "lq", generator=True, network="relu", **tiny)
    with pytest.raises(SettingError, match="second derivatives"):
        hamflow.hjb_residual(new_agent("ct_sac", env := hamflow.make("lq")), env)
