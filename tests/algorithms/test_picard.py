"""Short runs against exact answers. An untrained agent fails every threshold here."""

import numpy as np
import pytest
import torch

import hamflow
from hamflow import clocks, problems
from hamflow.errors import SettingError
from hamflow.evaluation.accuracy import Judge
from hamflow.training import new_agent

SHORT = {"decisions": 400_000, "updates": 1_500, "batch_size": 384, "depth": 2, "evaluations": 1}
FINE = SHORT | {"batch_size": 512, "depth": 3}
"""For a soft actor's density, and for q far from the policy."""


@pytest.mark.parametrize(
    ("states", "temperature"),
    [
        (1, 0.0),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(3, 0.2), (5, 0.0), (5, 0.2)]),
    ],
)
def test_lq_is_learned_on_a_grid_and_through_an_actor(states, temperature):
    env, judge = hamflow.make("lq", states=states), Judge(problems.lq(states), temperature)
    untrained = judge.measure(new_agent("picard", env, temperature=temperature))
    size = FINE if temperature and states > 4 else SHORT
    trained = judge.measure(hamflow.train("picard", env, temperature=temperature, **size))
    bounds = {"value_error": 0.05, "return_gap": 0.06, "total_variation": 0.2}
    # It is the error of V on another scale.
    del trained["start_error"]
    for name, figure in trained.items():
        assert figure < bounds[name] < untrained[name], name


@pytest.mark.slow
def test_the_soft_policy_on_the_double_well_has_two_modes():
    agent = hamflow.train("picard", hamflow.make("double-well"), temperature=0.2, **SHORT)
    left, middle, right = np.exp(agent.log_prob([0.0], [[-1.0], [0.0], [1.0]]))
    assert min(left, right) > 0.3 > 10 * middle


@pytest.mark.slow
def test_richardson_halves_the_errors_at_coarse_holds():
    env = hamflow.make("double-well", clock=clocks.Uniform(0.05, 0.25), episode_duration=3.0)
    judge = Judge(problems.double_well(), 0.2)
    plain, corrected = (
        hamflow.train("picard", env, temperature=0.2, richardson=on, **FINE | {"updates": 3_000})
        for on in (False, True)
    )
    assert 2 * judge.value_error(corrected) < judge.value_error(plain)
    assert 2 * judge.rate_error(corrected) < judge.rate_error(plain)


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.0, 0.3])
def test_discrete_actions(sde, temperature):
    # Choice 1 earns x and choice 2 earns −x, and no choice moves the state.
    env = sde(
        drift=lambda x, a: 0 * x,
        diffusion=lambda x, a: 0 * x,
        reward_rate=lambda x, a: x[:, 0] * torch.tensor([0.0, 1.0, -1.0])[a] - (a == 0) * 0.5,
        action_low=None,
        action_high=None,
        action_count=3,
        episode_duration=0.2,
    )
    budget = SHORT | {"decisions": 50_000}
    agent = hamflow.train("picard", env, discount_rate=2.0, temperature=temperature, **budget)
    states = torch.tensor([[-1.0], [0.5]])
    rewards = torch.cat([torch.full((2, 1), -0.5), states, -states], 1)
    best = temperature * (rewards / temperature).logsumexp(1) if temperature else rewards.amax(1)
    assert agent.act(states).tolist() == [2, 1]
    torch.testing.assert_close(agent.value(states), best / 2, atol=0.02, rtol=0)
    if temperature:
        chances = agent.log_prob([0.5], [0, 1, 2]).tolist()
        assert np.exp(chances) == pytest.approx((rewards[1] / 0.3).softmax(0), abs=0.02)


@pytest.mark.slow
def test_a_horizon_with_no_discount_and_large_offsets_in_the_rewards(sde):
    env = sde(
        drift=lambda x, a: a,
        reward_rate=lambda x, a: 100 - a**2,
        terminal_reward=lambda x: 50 - x**2,
        episode_duration=None,
        horizon=1.0,
    )
    x, t = torch.randn(2_000), torch.rand(2_000)
    observations = torch.stack([x, t], 1)
    value, action = -(x**2) / (2 - t) - 0.36 * (2 - t).log(), -x / (2 - t)

    def errors(agent):
        misses = (
            agent.value(observations) - 150 + 100 * t - value,
            agent.act(observations)[:, 0] - action,
        )
        return torch.stack(misses).square().mean(1).sqrt() / torch.stack([value, action]).std(1)

    assert errors(new_agent("picard", env, discount_rate=0.0)).min() > 0.9
    assert errors(hamflow.train("picard", env, discount_rate=0.0, **SHORT)).max() < 0.2


@pytest.mark.slow
def test_units_of_time_and_reward_do_not_change_the_policy(sde):
    def actions(tick, worth):
        env = sde(
            drift=lambda x, a: (-0.5 * x + a) * tick,
            diffusion=lambda x, a: torch.full_like(x, 0.6 * tick**0.5),
            reward_rate=lambda x, a: -(x**2 + 0.5 * a**2) * worth * tick,
            clock=clocks.Uniform(0.02 / tick, 0.1 / tick),
            episode_duration=2.0 / tick,
            action_low=[-5.0],
            action_high=[5.0],
        )
        scaled = {"discount_rate": 0.8 * tick, "temperature": 0.2 * worth * tick}
        return hamflow.train("picard", env, **scaled, **SHORT).act(states)

    states = torch.linspace(-2, 2, 21)[:, None]
    usual = actions(1, 1)
    assert (usual + 0.7763 * states).abs().max() < 0.3
    assert (actions(1e-3, 1e5) - usual).abs().max() < 0.02 * 10


@pytest.mark.slow
def test_the_literal_iteration_has_the_same_fixed_point():
    agent = hamflow.train("picard", hamflow.make("lq"), literal=True, richardson=False, **SHORT)
    assert Judge(problems.lq(), 0.0).value_error(agent) < 0.08


@pytest.mark.slow
def test_an_unstable_plant_with_long_episodes_is_stabilised(sde):
    env = sde(drift=lambda x, a: 0.5 * x + a, episode_duration=10.0)
    agent = hamflow.train("picard", env, discount_rate=0.8, **SHORT)
    curvature = (0.2 + 8.04**0.5) / 4  # the root of 0.8P = 1 + P − 2P²
    assert agent.value([[0.0], [1.0]]) == pytest.approx(
        -curvature * np.array([0.45, 1.45]), abs=0.1
    )
    assert agent.act([1.0])[0] == pytest.approx(-2 * curvature, abs=0.2)


def test_every_lane_reaches_a_distant_horizon_or_the_run_is_refused(sde):
    env = sde(
        terminal_reward=lambda x: 100 + 0 * x,
        episode_duration=None,
        horizon=1.0,
        clock=clocks.Regular(1 / 1_200),
    )
    agent = new_agent("picard", env, discount_rate=0.0, decisions=100_000)
    assert agent.settings.decisions / agent.settings.lanes > 4 * 1_200
    assert agent.system.scales.terminal_mean == 100
    with pytest.raises(SettingError, match="to reach the horizon"):
        new_agent("picard", env, discount_rate=0.0, decisions=1_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "discounted_time"),
    [({"episode_duration": 1.0}, 2.0), ({"episode_duration": None, "horizon": 1.0}, 0.78694)],
)
def test_a_constant_reward_with_a_larger_entropy_bonus(sde, end, discounted_time):
    env = sde(
        drift=lambda x, a: 0 * x,
        diffusion=lambda x, a: 0 * x,
        reward_rate=lambda x, a: torch.ones(len(x)),
        initial_state=lambda count, generator: torch.zeros(count, 1),
        clock=clocks.Uniform(0.01, 0.5),
        **end,
    )
    budget = {"decisions": 30_000, "updates": 600, "batch_size": 256, "evaluations": 1}
    agent = hamflow.train("picard", env, discount_rate=0.5, temperature=1.0, **budget)
    value = agent.value(env.reset())[0].item()
    assert value == pytest.approx((1 + np.log(6)) * discounted_time, rel=0.01)


@pytest.mark.parametrize("states", [1, 6])
@pytest.mark.slow
def test_a_tuned_temperature_reaches_its_entropy_on_a_grid_and_through_an_actor(states):
    env = hamflow.make("lq", states=states)
    agent = hamflow.train("picard", env, temperature="auto", **SHORT | {"decisions": 100_000})
    observations = 0.7 * torch.randn(4_000, states)
    entropy = -agent.log_prob(observations, agent.sample(observations)).mean() / env.actions.size
    assert entropy.item() == pytest.approx(-0.5 + np.log(5), abs=0.15)
