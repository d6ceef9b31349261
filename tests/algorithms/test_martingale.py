import csv

import pytest
import torch

import hamflow
from hamflow.errors import SettingError
from hamflow.evaluation.accuracy import Judge
from hamflow.problems import lq
from hamflow.training import new_agent

SHORT = {"decisions": 60_000, "updates": 600, "width": 16, "depth": 2, "lanes": 128}
SHORT |= {"evaluations": 1, "polyak_rate": 0.2}


@pytest.fixture(scope="module")
def judge():
    return Judge(lq(horizon=2.0), 0.0)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ct_ddpg", {"polyak_rate": 0.08}),
        ("q_learning", {"window": "auto", "temperature": 0.02}),
        ("picard", {"richardson": False, "batch_size": 256, "updates": 1_200}),
        ("ddpg", {"learning_rate": 4e-3, "width": 48, "updates": 2_000, "polyak_rate": 0.06}),
    ],
)
def test_a_problem_with_a_horizon_is_learned_saved_and_loaded(algorithm, settings, judge, tmp_path):
    env = hamflow.make("lq", horizon=2.0)
    agent = hamflow.train(algorithm, env, out=tmp_path, **SHORT | settings)
    untrained = new_agent(algorithm, env, **SHORT)
    assert judge.return_gap(agent) < 0.15 < judge.return_gap(untrained)
    assert judge.value_error(agent) < 0.1 < judge.value_error(untrained)
    states = torch.linspace(-1, 1, 9)
    ends = torch.stack([states, torch.full_like(states, 2.0)], 1)
    assert (agent.value(ends) + states**2).abs().mean() < 0.25
    loaded = hamflow.load(tmp_path)
    assert torch.equal(loaded.act(ends), agent.act(ends))
    assert torch.equal(loaded.value(ends), agent.value(ends))


def test_the_rate_is_zero_on_the_policy():
    agent, states = new_agent("ct_ddpg", hamflow.make("lq", states=4)), torch.randn(7, 4)
    assert (agent.advantage_rate(states, agent.act(states)) == 0).all()
    assert (agent.advantage_rate(states, agent.act(states) + 1) != 0).all()


@pytest.mark.parametrize(("algorithm", "window"), [("ct_ddpg", "auto"), ("ddpg", 0.1)])
def test_a_window_lasts_as_long_and_is_as_large_on_any_clock(algorithm, window):
    sizes = []
    for step in (0.02, 0.002):
        env = hamflow.make("lq", clock=hamflow.clocks.Regular(step), lanes=2, episode_duration=0.6)
        replay = new_agent(algorithm, env, discount_rate=1.0, window=window).settings.replay()
        replay.extend(env.rollout(round(0.5 / step)))
        rows = replay.sample(99)
        assert rows["next", "duration"].median().item() == pytest.approx(0.1 + step)
        sizes.append(rows.bytes())
    assert sizes[0] == sizes[1]


def test_the_paper_preset_has_its_settings():
    env = hamflow.make("Pendulum-v1", step=0.005, episode_duration=0.1)
    agent = hamflow.train("ct_ddpg", env, preset="paper", decisions=1_280, evaluations=1)
    settings = agent.settings
    assert (settings.updates, settings.least_holds, settings.most_holds) == (32, 2, 10)
    assert settings.every_q and settings.pieces == 10 and settings.exploration_noise == 0.1
    shapes = [list(p.shape) for p in agent.model.actor_network.parameters() if p.ndim == 2]
    assert shapes == [[64, 5], [64, 64], [2, 64]]
    assert new_agent("dau", env, preset="paper").settings.pieces == 1


@pytest.mark.parametrize("algorithm", ["dau", "picard", "sac"])
def test_measuring_the_gradient_s_noise_leaves_the_run_as_it_was(algorithm, tiny, tmp_path):
    env, states = hamflow.make("lq"), torch.randn(5, 1)
    tiny |= {"compile": False, "updates": 6, "depth": 1}
    watched = hamflow.train(algorithm, env, gradient_noise=True, out=tmp_path, **tiny)
    assert torch.equal(watched.value(states), hamflow.train(algorithm, env, **tiny).value(states))
    with (tmp_path / "progress.csv").open() as file:
        ratios = [float(row["noise_to_signal"]) for row in csv.DictReader(file)]
    assert len(ratios) == 2 and all(0.1 < ratio < 1_000 for ratio in ratios)


@pytest.mark.parametrize(
    ("algorithm", "settings", "cause"),
    [
        ("ct_ddpg", {"richardson": True}, "no Richardson"),
        ("ct_ddpg", {"pieces": 1}, "covers one hold"),
        ("ct_ddpg", {"least_holds": 5, "most_holds": 2}, "least_holds is 5"),
        ("ct_ddpg", {"least_holds": 5}, "most_holds"),
        ("ct_ddpg", {"preset": "paper", "window": 1.0}, "both set a length"),
        ("q_learning", {"temperature": 0}, "temperature is 0"),
        ("dau", {"time_features": "cos"}, "no time_features"),
    ],
)
def test_settings_that_cannot_work_are_refused(algorithm, settings, cause):
    with pytest.raises(SettingError, match=cause):
        new_agent(algorithm, hamflow.make("lq"), **settings)


@pytest.mark.parametrize("step", [0.05, 0.005])
def test_a_task_s_budget_is_the_same_time_and_updates_at_any_step(step):
    settings = new_agent("ct_ddpg", hamflow.make("HalfCheetah-v5", step=step)).settings
    budget = settings.decisions * step, settings.warmup * step, settings.updates
    assert budget == pytest.approx((12_800, 1_000, 20_000))
