"""The tasks against Gymnasium itself."""

import gymnasium
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

import hamflow
from hamflow.clocks import Regular
from hamflow.envs.gym_tasks import GYM_TASKS

ROBOTS = [name for name in GYM_TASKS if name != "Pendulum-v1"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    # Gymnasium's own cheetah writes MUJOCO_LOG.TXT.
    monkeypatch.chdir(tmp_path)


def original(name):
    options = (
        {} if name in ("Pendulum-v1", "HalfCheetah-v5") else {"terminate_when_unhealthy": False}
    )
    return gymnasium.make(name, **options).unwrapped


def twins(name, simulator):
    """Gymnasium's environments, in the states of the simulator's lanes."""
    envs = [original(name) for _ in simulator.elapsed]
    for lane, env in enumerate(envs):
        env.reset(seed=0)
        if name in ROBOTS:
            env.set_state(simulator.batch.qpos[lane], simulator.batch.qvel[lane])
        else:
            env.state = np.array([simulator.angle[lane], simulator.velocity[lane]])
    return envs


def compare(env, others, holds, repeats=1):
    """Check each hold against `repeats` of Gymnasium's steps, and return Gymnasium's infos."""
    infos = []
    for _ in range(holds):
        action = env.actions.random(env.lanes).double()
        hold = env.simulator.hold(action, env.clock(env.lanes, None))
        for lane, other in enumerate(others):
            steps = [other.step(action[lane].numpy()) for _ in range(repeats)]
            rate = np.mean([step[1] for step in steps])
            np.testing.assert_allclose(hold.observation[lane, :-1], steps[-1][0], 2e-7, 1e-9)
            assert (hold.reward / hold.duration)[lane].item() == pytest.approx(rate, abs=1e-9)
            assert hold.reward_rate[lane].item() == pytest.approx(rate, abs=1e-9)
            infos.append(steps[-1][-1])
    return infos


@pytest.mark.parametrize("name", GYM_TASKS)
def test_observations_and_rewards_are_gymnasiums_at_the_usual_step(name):
    env = hamflow.make(name, lanes=2)
    env.reset()
    others = twins(name, env.simulator)
    assert env.simulator.regular_duration == pytest.approx(others[0].dt)
    assert env.simulator.horizon == pytest.approx(
        others[0].dt * gymnasium.spec(name).max_episode_steps
    )
    assert env.actions.low == tuple(others[0].action_space.low)
    assert env.actions.high == tuple(others[0].action_space.high)
    infos = compare(env, others, 150)
    if name in ("Hopper-v5", "Walker2d-v5"):
        assert {info["reward_survive"] for info in infos} == {0, 1}


@pytest.mark.parametrize("name", ["Hopper-v5", "Walker2d-v5"])
@pytest.mark.parametrize(("height", "speed"), [(2.5, 0), (1.5, 50), (1.5, 150), (0.75, 0)])
def test_health_and_clipped_velocities_are_gymnasiums_in_rare_states(name, height, speed):
    env = hamflow.make(name, lanes=1)
    env.reset()
    env.simulator.batch.qpos[:, 1], env.simulator.batch.qvel[:, 0] = height, speed
    compare(env, twins(name, env.simulator), 2)


@pytest.mark.parametrize(("hold", "dt", "repeats"), [(0.005, 0.005, 1), (0.12, 0.04, 3)])
def test_the_pendulum_takes_gymnasiums_update_at_other_steps(hold, dt, repeats):
    env = hamflow.make("Pendulum-v1", clock=Regular(hold), lanes=3)
    env.reset()
    env.simulator.velocity[0] = 8
    others = twins("Pendulum-v1", env.simulator)
    for other in others:
        other.dt = dt
    compare(env, others, 20, repeats)


@pytest.mark.parametrize("name", GYM_TASKS)
def test_a_lane_is_not_moved_by_the_longer_holds_of_others(name):
    def first_lane(other_hold):
        env = hamflow.make(name, lanes=2)
        env.reset()
        durations = torch.tensor([0.02, other_hold], dtype=torch.float64)
        hold = env.simulator.hold(torch.ones(2, env.actions.size), durations)
        return hold.observation[0].tolist(), hold.reward[0].item()

    assert first_lane(0.02) == first_lane(0.17)


@pytest.mark.parametrize("name", GYM_TASKS)
def test_starts_have_gymnasiums_distribution(name):
    other = original(name)
    theirs = np.array([other.reset(seed=seed)[0] for seed in range(1_000)])
    env = hamflow.make(name, lanes=1_000)
    env.rand_step(env.reset())
    ours = env.reset()["observation"].numpy()
    assert not ours[:, -1].any()
    assert ks_2samp(ours[:, :-1], theirs, method="asymp").pvalue.min() > 1e-4
    np.testing.assert_allclose(ours[:, :-1].std(0), theirs.std(0), rtol=0.12)
