"""Observations, rewards and resets against dm_control's own environments."""

import numpy as np
import pytest
import torch

import hamflow

# It must come first, because it tells dm_control that there is no screen.
import hamflow.envs.control_suite

# isort: split
from dm_control import suite

from hamflow.envs.control_suite.creatures import CREATURES
from hamflow.envs.control_suite.simulator import episode_seeds

# reacher moves its target in the model, and cartpole's reward depends on the action.
LOOPED = ["reacher-easy", "cartpole-swingup"]


def twin_of(name, physics_step):
    """dm_control's environment, made to take one physics step at a time, without end."""
    twin = suite.load(*name.split("-"), task_kwargs={"time_limit": np.inf})
    twin.physics.model.opt.timestep = physics_step
    twin._n_sub_steps = 1
    return twin


def flat(observation):
    return np.concatenate([np.ravel(part) for part in observation.values()])


def begin(twin, seed):
    twin.task.random.seed(seed)
    return flat(twin.reset().observation)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def upcoming_seeds(env, count):
    return episode_seeds(count, torch.Generator().set_state(env.generator.get_state()))


@pytest.mark.parametrize("name", [*CREATURES, *LOOPED])
def test_holds_equal_dm_control_across_a_reset_of_one_lane(name):
    env = hamflow.make(name, lanes=3, seed=1)
    simulator, step = env.simulator, env.simulator.physics_step
    twins = [twin_of(name, step) for _ in range(3)]
    generator = torch.Generator().manual_seed(0)
    now = np.zeros((3, simulator.observation_size))
    for mask in ([True, True, True], [False, True, False]):
        for lane, seed in zip(np.flatnonzero(mask), upcoming_seeds(env, sum(mask)), strict=True):
            now[lane] = begin(twins[lane], seed)
        assert_same(simulator.restart(torch.tensor(mask)), now)
        for _ in range(30):
            actions = env.actions.random(3, generator).double()
            counts = torch.randint(1, 8, (3,), generator=generator)
            hold = simulator.hold(actions, counts.double() * step)
            for lane, twin in enumerate(twins):
                count, action = int(counts[lane]), actions[lane].numpy()
                twin.physics.set_control(action)
                rates, seen = [twin.task.get_reward(twin.physics)], [now[lane].copy()]
                for _ in range(count):
                    result = twin.step(action)
                    rates.append(result.reward)
                    seen.append(flat(result.observation))
                now[lane] = seen[-1]
                knots = np.array([0, count // 2, count])
                heights, times = np.array(rates)[knots], knots * step
                assert_same(hold.observation[lane], seen[-1])
                assert_same(hold.midpoint[lane], seen[count // 2])
                assert_same(hold.reward_rate[lane], rates[-1])
                assert_same(hold.midpoint_duration[lane], times[1])
                assert_same(hold.reward[lane], np.trapezoid(heights, times))
                assert_same(hold.midpoint_reward[lane], np.trapezoid(heights[:2], times[:2]))


@pytest.mark.parametrize("name", CREATURES)
def test_rewards_equal_dm_control_in_states_that_random_actions_never_reach(name):
    env = hamflow.make(name, lanes=200)
    lanes, twin = env.simulator.lanes, twin_of(name, env.simulator.physics_step)
    batch, random = lanes.batch, np.random.default_rng(0)
    batch.qpos += random.normal(size=batch.qpos.shape) * random.uniform(0, 0.6, (200, 1))
    batch.qvel = random.normal(size=batch.qvel.shape) * random.uniform(0, 12, (200, 1))
    batch.forward()
    _, rates = lanes.read()
    expected = []
    for position, velocity in zip(batch.qpos, batch.qvel, strict=True):
        twin.physics.data.qpos[:], twin.physics.data.qvel[:] = position, velocity
        twin.physics.forward()
        expected.append(twin.task.get_reward(twin.physics))
    assert min(expected) < 0.1 and max(expected) > 0.9
    assert_same(rates, expected)


def test_the_quadruped_starts_at_dm_controls_height():
    env = hamflow.make("quadruped-run", lanes=40)
    seeds, twin = upcoming_seeds(env, 40), twin_of("quadruped-run", 0.005)
    env.reset()
    for position, seed in zip(env.simulator.lanes.batch.qpos, seeds, strict=True):
        begin(twin, seed)
        np.testing.assert_array_equal(position, twin.physics.data.qpos)
