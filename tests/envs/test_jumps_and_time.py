import math

import pytest
import torch

import hamflow
from hamflow import Jump, clocks
from hamflow.errors import DivergenceError, SettingError

LANES = 20_000
STILL = {
    "drift": lambda x, a: 0 * x,
    "diffusion": lambda x, a: 0 * x,
    "reward_rate": lambda x, a: 0 * x[:, 0],
    "initial_state": lambda n, generator: torch.zeros(n, 1),
    "clock": clocks.Regular(0.5),
    "lanes": LANES,
}


def often(rate):
    return lambda x, a: torch.full_like(x, rate)


def up(x, a, generator):
    return torch.ones_like(x)


def test_compound_poisson_has_its_mean_variance_and_reward(sde):
    normal = Jump(often(3.0), lambda x, a, generator: 1 + torch.randn(x.shape, generator=generator))
    paid = Jump(often(8.0), lambda x, a, generator: -0.5 + 0 * x, reward=often(2.0))
    after = sde(**STILL, jumps=[normal, paid]).rollout(1)["next"]
    assert after["observation"].mean() == pytest.approx(0.5 * (3 - 4), abs=0.05)
    assert after["observation"].var() == pytest.approx(0.5 * (3 * 2 + 8 / 4), rel=0.05)
    assert after["reward"].mean() == pytest.approx(0.5 * 8 * 2, rel=0.02)
    assert after["midpoint_reward"].mean() == pytest.approx(4, rel=0.02) and not after["lump"].any()


def test_each_jump_sees_the_state_that_the_last_one_left(sde):
    # Each of 5 units fails at rate 4, so the count of failures is binomial.
    failed = sde(**STILL, jumps=Jump(lambda x, a: -4 * (x - 5), up)).rollout(1)[
        "next", "observation"
    ]
    assert failed.max() == 5
    assert failed.mean() == pytest.approx(5 * (1 - math.exp(-2)), rel=0.005)


def test_coefficients_see_the_time(sde):
    timed = {
        "drift": lambda x, a, time: 2 * time,
        "diffusion": lambda x, a, time: 1.0 * (time > 0.49),
        "reward_rate": lambda x, a, time: time[:, 0],
        "jumps": Jump(
            lambda x, a, time: 4 * time, lambda x, a, generator, time: 0 * time, often(1.0)
        ),
    }
    steps = sde(**STILL | timed, episode_duration=None, horizon=1.0, max_step=0.01).rollout(2)[
        "next"
    ]
    assert steps["observation"].mean(0).tolist() == [
        pytest.approx([0.25, 0.5], abs=0.02),
        pytest.approx([1.0, 1.0], abs=0.02),
    ]
    assert steps["observation"][..., 0].var(0) == pytest.approx([0, 0.5], abs=0.03)
    assert steps["reward"].sum(1).mean() == pytest.approx(0.5 + 2, rel=0.03)


def test_an_endless_problem_must_let_the_agent_see_the_time(sde):
    with pytest.raises(SettingError, match="would not see it"):
        sde(drift=lambda x, a, time: time.sin())
    env = sde(**STILL | {"drift": lambda x, a, t: t.cos(), "observe": lambda x, t: x - t.sin()})
    assert env.rollout(3)["next", "observation"].abs().max() < 0.01


def test_a_parameter_with_a_default_is_not_the_time(sde):
    env = sde(**STILL | {"drift": lambda x, a, speed=2.0: speed + 0 * x})
    assert env.rollout(1)["next", "observation"].unique().tolist() == [1.0]


@pytest.mark.parametrize(
    ("jumps", "error", "cause"),
    [
        ((often(1.0), up), SettingError, "hamflow.Jump"),
        (Jump(often(1.0), lambda x, a: x), SettingError, r"size.*\(state, action, generator\)"),
        (Jump(often(-1.0), up), SettingError, "zero or more"),
        (Jump(often(1e9), up), DivergenceError, "time unit"),
    ],
)
def test_a_bad_jump_gets_its_cause(sde, jumps, error, cause):
    with pytest.raises(error, match=cause):
        sde(jumps=jumps).rollout(1)


def test_the_seller_s_reward_has_its_noise():
    env = hamflow.make("execution", clock=clocks.Regular(0.04), lanes=LANES)
    step = env.step(env.reset().set("action", torch.zeros(LANES, 1)))
    inventory = step["observation"][:, :1]
    noise = (step["next", "reward"] + 0.5 * 0.04 * inventory**2) / inventory
    assert noise.std() == pytest.approx(0.3 * 0.2, rel=0.02) and noise.mean().abs() < 0.002
