"""Steps, clocks, the horizon, seeds, and rebuilding from a run folder."""

import numpy as np
import pytest
import torch
from torchrl.envs.utils import check_env_specs

import hamflow
from hamflow.clocks import Regular, TwoTailed, Uniform
from hamflow.envs.gym_tasks import GYM_TASKS
from hamflow.errors import SettingError
from hamflow.plumbing.files import write_json
from hamflow.runs.environments import describe, load_env
from hamflow.runs.run_folder import CONFIG


def rollout(env, steps):
    """The results of `steps` holds under random actions, across resets."""
    generator = torch.Generator().manual_seed(0)
    state, results = env.reset(), []
    for _ in range(steps):
        state["action"] = env.actions.random(env.lanes, generator)
        step, state = env.step_and_maybe_reset(state)
        results.append(step["next"])
    return torch.stack(results)


@pytest.mark.parametrize(
    ("name", "options", "regular", "physics_step"),
    [
        ("Hopper-v5", {}, 0.008, 0.002),
        ("Hopper-v5", {"step": 0.0008}, 0.0008, 0.0008),
        ("Hopper-v5", {"step": 0.003}, 0.003, 0.0015),
        ("HalfCheetah-v5", {"step": 0.07}, 0.07, 0.01),
        ("HalfCheetah-v5", {"clock": Regular(0.013)}, 0.013, 0.0065),
        ("HalfCheetah-v5", {"clock": lambda n, _: np.full(n, 0.013)}, 0.013, 0.0065),
        ("HalfCheetah-v5", {"clock": Uniform(0.02, 0.1)}, 0.06, 0.01),
        ("HalfCheetah-v5", {"clock": TwoTailed(0.002, 0.03), "step": 0.01}, 0.01, 0.002),
        ("HalfCheetah-v5", {"clock": Uniform(1e-9, 0.02)}, 0.01, 0.001),
        ("Pendulum-v1", {"step": 0.12}, 0.12, 0.05),
    ],
)
def test_the_physics_step_fits_the_holds(name, options, regular, physics_step):
    simulator = hamflow.make(name, lanes=1, **options).simulator
    chosen = (simulator.regular_duration, simulator.physics_step)
    assert chosen == pytest.approx((regular, physics_step), rel=0.01)


@pytest.mark.parametrize(("asked", "steps"), [(0.0129, 6), (0.0131, 7), (1e-6, 1), (1e30, 50)])
def test_the_stored_duration_is_the_time_really_advanced(asked, steps):
    env = hamflow.make("Hopper-v5", episode_duration=0.1).spawn(1, 0, Regular(asked))
    assert rollout(env, 1)["duration"].item() == pytest.approx(steps * 0.002)
    assert env.simulator.batch.time[0] == pytest.approx(steps * 0.002 % 0.1)


@pytest.mark.parametrize("name", GYM_TASKS)
@pytest.mark.parametrize("last", [0.04, 0.02, 0.0207])
def test_the_last_hold_ends_at_the_horizon_and_terminates(name, last):
    env = hamflow.make(name, step=0.04, episode_duration=0.08 + last, lanes=2)
    check_env_specs(env)
    assert env.simulator.horizon == 0.08 + last
    results = rollout(env, 6)[:, 0]
    assert results["duration"].flatten().tolist() == pytest.approx([0.04, 0.04, last] * 2)
    assert results["observation"][:, -1].tolist() == pytest.approx([0.04, 0.08, 0.08 + last] * 2)
    assert results["terminated"].flatten().tolist() == [False, False, True] * 2
    for key in ("truncated", "lump", "midpoint_duration", "midpoint_reward"):
        assert not results[key].any()


def test_lanes_keep_true_time_as_they_reach_an_uneven_horizon_apart():
    env = hamflow.make("Hopper-v5", clock=Uniform(0.002, 0.02), episode_duration=0.0507, lanes=4)
    state, total, ends = env.reset(), torch.zeros(4), []
    for _ in range(20):
        after = env.rand_step(state)["next"]
        total += after["duration"][:, 0]
        assert env.simulator.batch.time == pytest.approx(total.numpy())
        assert after["observation"][:, -1].numpy() == pytest.approx(total.numpy())
        ended = after["terminated"][:, 0]
        assert total[ended].numpy() == pytest.approx(0.0507)
        env.simulator.restart(ended)
        total[ended] = 0
        ends.append(ended.sum().item())
    assert 1 in ends


def test_rounding_leaves_no_sliver_after_many_holds():
    ends = rollout(hamflow.make("Pendulum-v1", step=0.01, lanes=1), 1_000)["terminated"]
    assert ends.flatten().nonzero().tolist() == [[999]]


@pytest.mark.parametrize("name", ["Pendulum-v1", "Walker2d-v5"])
def test_actions_are_clamped(name):
    def run(size):
        env = hamflow.make(name, lanes=1)
        return env.step(env.reset().set("action", env.action_spec.zero() + size))["next"]

    assert (run(2.0) == run(50.0)).all()


@pytest.mark.parametrize("name", GYM_TASKS)
def test_a_seed_fixes_the_run_and_lanes_differ(name):
    env = hamflow.make(name, clock=Uniform(0.004, 0.02), noise=1.0, lanes=2, seed=3)
    twin, other = env.spawn(2, 3), env.spawn(2, 4)
    first = rollout(env, 10)
    assert not torch.equal(first["observation"], rollout(other, 10)["observation"])
    assert (first == rollout(twin, 10)).all()
    assert not torch.equal(*env.reset()["observation"])


@pytest.mark.parametrize("name", ["Pendulum-v1", "Hopper-v5"])
@pytest.mark.parametrize("later_clock", [None, Regular(0.0007)])
@pytest.mark.parametrize(
    "options",
    [
        {"step": 0.003, "noise": np.float32(0.5), "noise_kind": "paper", "episode_duration": 0.01},
        {"clock": Uniform(0.001, 0.01), "noise": 1},
    ],
)
def test_a_run_folder_rebuilds_the_environment(name, options, later_clock, tmp_path):
    env = hamflow.make(name, **options).spawn(2, 0, later_clock)
    config = {"format_version": 2, "environment": describe(env)}
    write_json(tmp_path / CONFIG, config)
    rebuilt = load_env(tmp_path).spawn(2, 0)
    assert (rebuilt.origin.name, rebuilt.origin.options) == (name, env.origin.options)
    assert (rollout(rebuilt, 5) == rollout(env, 5)).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Hopper-v4", {}, "Hopper-v5"),
        ("HalfCheetah", {}, "Did you mean 'HalfCheetah-v5'"),
        ("Hopper-v5", {"steps": 0.1}, "Did you mean 'step'"),
        ("Hopper-v5", {"step": 0}, "step is 0"),
        ("Hopper-v5", {"step": "small"}, "step is 'small'"),
        ("Hopper-v5", {"step": 1e-300}, "Pass a longer step"),
        ("Hopper-v5", {"physics_step": -1}, "physics_step is -1"),
        ("Hopper-v5", {"clock": 0.01}, "The clock failed"),
        ("Pendulum-v1", {"noise": -1}, "noise is -1"),
        ("Pendulum-v1", {"noise": float("nan")}, "noise is nan"),
        ("Pendulum-v1", {"noise_kind": "papers"}, "Did you mean 'paper'"),
        ("Pendulum-v1", {"episode_duration": 0}, "episode_duration is 0"),
    ],
)
def test_bad_settings_are_refused_by_name(name, options, message):
    with pytest.raises(SettingError, match=message):
        hamflow.make(name, **options)
