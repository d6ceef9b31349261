"""Clocks, the ends of episodes, seeds, and rebuilding from a run folder."""

import pytest
import torch
from torchrl.envs.utils import check_env_specs

import hamflow
from hamflow.clocks import Regular, TwoTailed
from hamflow.errors import SettingError
from hamflow.plumbing.files import write_json
from hamflow.runs.environments import describe, load_env
from hamflow.runs.run_folder import CONFIG


def episode(env, steps=10_000):
    """The results of each hold under random actions, until the first lane ends."""
    generator = torch.Generator().manual_seed(0)
    state, results = env.reset(), []
    while len(results) < steps and not (results and results[-1]["done"][0]):
        state["action"] = env.actions.random(env.lanes, generator)
        step, state = env.step_and_maybe_reset(state)
        results.append(step["next"])
    return torch.stack(results)


@pytest.mark.parametrize(
    ("name", "physics_step", "clock", "regular", "duration", "cap", "discount_rate", "decisions"),
    [
        ("cheetah-run", 0.002, TwoTailed(0.002, 0.03, 0.891, 0.099), 0.01, 10, 2000, 1.5, 1e6),
        ("walker-run", 0.0025, TwoTailed(0.005, 0.075, 0.891, 0.099), 0.025, 25, 2000, 0.8, 1e6),
        ("quadruped-run", 0.005, TwoTailed(0.005, 0.05, 0.891, 0.099), 0.02, 20, 2000, 0.6, 1e6),
        ("humanoid-walk", 0.005, TwoTailed(0.01, 0.04, 0.4, 0.4), 0.025, 25, 1000, 0.6, 2e6),
        ("hopper-hop", 0.005, TwoTailed(0.005, 0.06), 0.02, 20, None, 1.0, 1e6),
        ("walker-stand", 0.0025, TwoTailed(0.005, 0.075), 0.025, 25, None, 0.8, 1e6),
    ],
)
def test_timing(name, physics_step, clock, regular, duration, cap, discount_rate, decisions):
    env = hamflow.make(name, lanes=1)
    assert (env.simulator.physics_step, env.clock, env.decision_cap) == (physics_step, clock, cap)
    assert env.simulator.regular_duration == pytest.approx(regular)
    assert env.origin.options["episode_duration"] == duration
    expected = {"discount_rate": discount_rate, "decisions": decisions}
    assert {name: env.origin.defaults[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("asked", "steps"), [(0.0129, 6), (0.0131, 7), (1e-6, 1), (1e30, 50)])
def test_the_stored_duration_is_the_time_really_advanced(asked, steps):
    env = hamflow.make("cheetah-run", clock=Regular(asked), episode_duration=0.1, lanes=1)
    after = env.rand_step(env.reset())["next"]
    assert after["duration"].item() == pytest.approx(steps * 0.002)
    assert env.simulator.lanes.batch.time[0] == pytest.approx(steps * 0.002)


def test_the_cap_ends_episodes_on_the_tasks_own_clock_only():
    env = hamflow.make("cheetah-run", lanes=8)
    results = episode(env, 2_000)
    capped = results["duration"].sum(0) < 9.99
    assert capped.any()
    assert (results["truncated"][-1] & (results["truncated"].sum(0) == 1))[capped].all()
    assert not env.rand_step(env.reset())["next", "done"].any()

    results = episode(env.spawn(1, 0, Regular(0.004)))
    assert len(results) == 2_500
    assert results["duration"].double().sum() == pytest.approx(10)


def test_the_cap_follows_the_clock_and_the_duration():
    regular = hamflow.make("cheetah-run", clock=Regular(0.01), lanes=1)
    assert regular.decision_cap is None
    assert regular.spawn(1, 0, TwoTailed(0.002, 0.03)).decision_cap == 2_000
    assert hamflow.make("cheetah-run", episode_duration=100, lanes=1).decision_cap is None


@pytest.mark.parametrize("name", ["walker-run", "hopper-hop"])
def test_the_time_limit_cuts_the_last_hold_and_truncates(name):
    env = hamflow.make(name, clock=Regular(0.04), episode_duration=0.1, lanes=2)
    check_env_specs(env)
    results = episode(env)[:, 0]
    assert results["duration"].flatten().tolist() == pytest.approx([0.04, 0.04, 0.02])
    assert results["truncated"].flatten().tolist() == [False, False, True]
    assert not results["terminated"].any()


def test_skipping_midpoints_changes_no_observation():
    full, lean = (
        episode(hamflow.make("quadruped-run", lanes=4, midpoints=wanted), 40)
        for wanted in (True, False)
    )
    assert full["midpoint_duration"].any()
    assert not lean["midpoint_duration"].any() and not lean["midpoint_reward"].any()
    assert torch.equal(full["observation"], lean["observation"])
    torch.testing.assert_close(full["reward"], lean["reward"], rtol=0.2, atol=1e-4)


@pytest.mark.parametrize("name", ["cheetah-run", "reacher-easy"])
def test_a_seed_fixes_the_run_and_lanes_differ(name):
    env = hamflow.make(name, lanes=2, seed=3, force_noise=0.01)
    first = episode(env, 10)
    assert (first == episode(env.spawn(2, 3), 10)).all()
    assert not torch.equal(first["observation"], episode(env.spawn(2, 4), 10)["observation"])
    assert not torch.equal(*env.reset()["observation"])


@pytest.mark.parametrize("name", ["cheetah-run", "reacher-easy"])
def test_a_spawned_environment_leaves_its_parent_alone(name):
    disturbed, calm = (hamflow.make(name, lanes=2) for _ in range(2))
    states = [env.reset().set("action", env.action_spec.zero()) for env in (disturbed, calm)]
    episode(disturbed.spawn(2, 7), 5)
    assert (disturbed.step(states[0]) == calm.step(states[1])).all()


def test_a_run_folder_rebuilds_the_environment(tmp_path):
    options = {"physics_step": 0.001, "force_noise": 0.5, "midpoints": False}
    env = hamflow.make("cheetah-run", **options)
    config = {"format_version": 2, "environment": describe(env)}
    write_json(tmp_path / CONFIG, config)
    rebuilt = load_env(tmp_path)
    assert rebuilt.decision_cap == 2_000
    assert (episode(rebuilt, 5) == episode(env, 5)).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cheetah-rum", {}, "Did you mean 'cheetah-run'"),
        ("double-wel", {}, "Did you mean 'double-well'"),
        ("lqr-lqr_2_1", {}, "unbounded actions"),
        ("cheetah-run", {"midpoint": False}, "Did you mean 'midpoints'"),
        ("cheetah-run", {"midpoints": "no"}, "True or False"),
        ("cheetah-run", {"physics_step": 0}, "physics_step is 0"),
        ("cheetah-run", {"force_noise": -1}, "force_noise is -1"),
        ("cheetah-run", {"episode_duration": 0}, "episode_duration is 0"),
        ("cheetah-run", {"lanes": 5_000}, "4,096 or less"),
    ],
)
def test_bad_settings_are_refused_by_name(name, options, message):
    with pytest.raises(SettingError, match=message):
        hamflow.make(name, **options)
