import math

import pytest
import torch
from torchrl.envs.utils import check_env_specs

import hamflow
from hamflow import clocks
from hamflow.errors import DivergenceError, SettingError

CLOCKS = [clocks.Regular(0.1), clocks.Uniform(0.01, 0.5), clocks.TwoTailed(0.01, 0.5)]


def one_step(env, action=0.0):
    start = env.reset().set("action", torch.full(env.action_spec.shape, action))
    return env.step(start)["next"]


def ones(count, generator):
    return torch.ones(count, 1)


@pytest.mark.parametrize(
    ("name", "options"), [("lq", {"states": 5}), ("pendulum", {}), ("double-well", {})]
)
def test_built_in_tasks_meet_their_specs_and_give_distinct_steps(name, options):
    env = hamflow.make(name, lanes=3, **options)
    check_env_specs(env)
    observations = env.rollout(4)["next", "observation"]
    assert (observations[:, 1:] != observations[:, :-1]).all()


def test_an_ornstein_uhlenbeck_process_matches_its_closed_form_in_each_lane(sde):
    durations, lanes = torch.tensor([0.01, 0.3, 1.5]), 120_000
    env = sde(
        drift=lambda x, a: -2 * x + a,
        initial_state=ones,
        clock=lambda count, generator: durations[torch.arange(count) % 3],
        lanes=lanes,
    )
    after = one_step(env, 0.5)
    end, middle = (after[key].reshape(-1, 3) for key in ("observation", "midpoint"))
    for states, time in ((end, durations), (middle, durations / 2)):
        mean, variance = 0.25 + 0.75 * torch.exp(-2 * time), 0.09 * (1 - torch.exp(-4 * time))
        torch.testing.assert_close(states.mean(0), mean, atol=0.005, rtol=0)
        torch.testing.assert_close(states.var(0), variance, atol=0, rtol=0.03)
    # Only a midpoint on the same noise path has this covariance with the end.
    covariance = ((end - end.mean(0)) * (middle - middle.mean(0))).mean(0)
    torch.testing.assert_close(covariance, variance * torch.exp(-durations), atol=0, rtol=0.08)


def test_a_matrix_diffusion_gives_its_covariance(sde):
    matrix = torch.tensor([[1.0, 0.0, 0.5], [-1.0, 2.0, 0.0]])
    env = sde(
        drift=lambda x, a: 0 * x,
        diffusion=lambda x, a: matrix.expand(len(x), 2, 3),
        initial_state=lambda count, generator: torch.zeros(count, 2),
        clock=clocks.Regular(0.5),
        lanes=100_000,
    )
    covariance = one_step(env)["observation"].T.cov()
    torch.testing.assert_close(covariance, 0.5 * matrix @ matrix.T, atol=0.03, rtol=0)


def test_noise_that_depends_on_the_state_is_read_in_ito_s_sense(sde):
    env = sde(
        drift=lambda x, a: 0 * x,
        diffusion=lambda x, a: x,
        initial_state=ones,
        clock=clocks.Regular(0.5),
        lanes=100_000,
    )
    assert one_step(env)["observation"].mean() == pytest.approx(1, abs=0.01)


def test_the_reward_is_integrated_over_the_hold_and_its_first_half(sde):
    env = sde(
        drift=lambda x, a: -3 * x,
        diffusion=lambda x, a: 0 * x,
        reward_rate=lambda x, a: x,
        initial_state=ones,
        clock=clocks.Regular(1.0),
    )
    after = one_step(env)[0]
    assert after["reward"].item() == pytest.approx((1 - math.exp(-3)) / 3, rel=0.015)
    assert after["midpoint_reward"].item() == pytest.approx((1 - math.exp(-1.5)) / 3, rel=0.015)


@pytest.mark.parametrize("clock", CLOCKS)
def test_rates_integrate_and_lumps_do_not_scale_on_any_clock(sde, clock):
    env = sde(
        reward_rate=lambda x, a: torch.ones(len(x)),
        terminal_reward=lambda x: torch.full((len(x),), 5.0),
        episode_duration=None,
        horizon=10.0,
        clock=clock,
    )
    agent = hamflow.training.new_agent("picard", env, discount_rate=0.5)
    returns = hamflow.evaluate(agent, env, episodes=5).integrated_returns
    assert returns == pytest.approx([15] * 5, rel=1e-5)


def test_the_stored_duration_is_the_time_really_advanced(sde):
    env = sde(
        drift=lambda x, a: torch.ones_like(x),
        diffusion=lambda x, a: 0 * x,
        clock=clocks.Regular(0.013),
        episode_duration=0.03,
        lanes=1,
    )
    steps = env.rollout(10)[0]
    assert steps["next", "duration"].flatten().tolist() == pytest.approx([0.013, 0.013, 0.004])
    advanced = steps["next", "observation"] - steps["observation"]
    torch.testing.assert_close(advanced, steps["next", "duration"], atol=1e-6, rtol=0)
    assert steps["next", "truncated"][-1] and not steps["next", "terminated"].any()


def test_float64_states_and_long_episodes_keep_exact_durations(sde, tiny):
    def start(count, generator):
        return torch.randn(count, 1, generator=generator, dtype=torch.float64)

    env = sde(initial_state=start, clock=clocks.Regular(1e-3), episode_duration=2e6)
    state = env.reset()
    env.simulator.elapsed += 1e6
    assert (env.rand_step(state)["next", "duration"] == 1e-3).all()
    agent = hamflow.train("picard", sde(initial_state=start), discount_rate=0.8, **tiny)
    assert math.isfinite(agent.value([0.5]))


def test_a_small_step_is_not_lost_beside_a_large_float32_state(sde):
    env = sde(
        drift=lambda x, a: torch.ones(len(x), 1, dtype=torch.float64),
        diffusion=lambda x, a: 0 * x,
        initial_state=lambda count, generator: torch.full((count, 1), 1e6),
        clock=clocks.Regular(0.02),
    )
    assert (env.rollout(50)["next", "observation"][:, -1] == 1e6 + 1).all()


def test_actions_beyond_the_bounds_are_clipped(sde):
    assert (one_step(sde(), 50.0)["observation"] == one_step(sde(), 3.0)["observation"]).all()


def test_a_state_that_stops_being_finite_is_reported_with_its_lane_and_time(sde):
    env = sde(reward_rate=lambda x, a: (1.5 - x).sqrt(), initial_state=ones)
    with pytest.raises(DivergenceError, match=r"Lane \d+ .* at time .* not stored"):
        env.rollout(100)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"drift": lambda x, a: x[:, 0]}, r"drift returned shape \[61\].*\[count, states\]"),
        ({"drift": lambda x, a: x[:, 0] + a}, r"drift returned shape \[61, 61\]"),
        ({"drift": lambda x: x}, r"drift raised TypeError.*\(state, action\)"),
        ({"drift": lambda x, a: x.numpy()}, "drift returned a ndarray"),
        ({"drift": lambda x, a: x.log()}, "drift is not finite"),
        ({"drift": lambda x, a: -1e7 * x}, "same time unit"),
        ({"diffusion": lambda x, a: torch.ones(len(x), 2)}, "diffusion returned shape"),
        ({"reward_rate": lambda x, a: x.sum()}, "reward_rate returned shape"),
        ({"initial_state": lambda n, g: torch.zeros(n)}, r"\[count, number of states\]"),
        ({"action_high": [math.inf]}, "Give finite bounds"),
        ({"action_high": None}, "either bounds or a count"),
        ({"action_high": [-4.0]}, "below its high bound"),
        ({"action_high": [1.0, 1.0]}, "one low and one high"),
        ({"episode_duration": 0}, "episode_duration is 0"),
        ({"horizon": 1.0}, "exactly one end"),
        ({"terminal_reward": lambda x: x}, "Pass horizon"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(sde, changes, cause):
    with pytest.raises(SettingError, match=cause):
        sde(**changes)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(SettingError, match="Did you mean 'pendulum'"):
        hamflow.make("pendulm")
    with pytest.raises(SettingError, match="Did you mean 'states'"):
        hamflow.make("lq", state=3)


def test_restarting_the_lanes_that_ended_is_what_torchrl_would_do(sde, monkeypatch):
    def rollout():
        env = sde(episode_duration=0.2, lanes=8, seed=1)
        return env.rollout(
            20, lambda td: td.set("action", -td["observation"]), break_when_any_done=False
        )

    ours = rollout()
    monkeypatch.delattr(type(sde()), "maybe_reset")
    stock = rollout()
    assert ours["next", "done"].any(1).all() and not ours["next", "done"].all(0).any()
    assert set(ours.keys(True, True)) == set(stock.keys(True, True)) and (ours == stock).all()
