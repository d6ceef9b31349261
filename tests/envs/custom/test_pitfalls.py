import random
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from torchrl.envs import FrameSkipTransform, GymWrapper

import hamflow
from hamflow.errors import SettingError

DOORS = {
    "function": hamflow.from_gymnasium,
    "object": lambda make, **options: hamflow.from_gymnasium(make(), **options),
    "sync": lambda make, **options: hamflow.from_gymnasium(SyncVectorEnv([make] * 2), **options),
    "async": lambda make, **options: hamflow.from_gymnasium(
        lambda: AsyncVectorEnv([make] * 2, context="fork"), **options
    ),
    "torchrl": lambda make, **options: hamflow.from_torchrl(
        lambda: GymWrapper(make()), lanes=2, **options
    ),
}


class Twice(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def silent(env, *step):
    return *step[:4], {}


def duration(env):
    return env.rollout(1)["next", "duration"][0].item()


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, wrappers.NormalizeReward])
def test_running_statistics_are_refused_by_name(plant, wrapper, door):
    with pytest.raises(SettingError, match=wrapper.__name__):
        DOORS[door](lambda: gymnasium.Wrapper(wrapper(plant()())), reward_is="rate")


def test_frozen_statistics_are_taken_and_a_batch_s_running_ones_are_not(plant):
    vector = wrappers.vector.NormalizeReward(SyncVectorEnv([plant()] * 2))
    with pytest.raises(SettingError, match="NormalizeReward"):
        hamflow.from_gymnasium(vector, reward_is="rate")
    vector.update_running_mean = False
    assert duration(hamflow.from_gymnasium(vector, reward_is="rate")) > 0


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("wrapper", [partial(wrappers.RepeatAction, num_repeats=4), Twice])
@pytest.mark.parametrize("edit", [None, silent])
def test_skipped_frames_are_refused(plant, edit, wrapper, door):
    with pytest.raises(SettingError, match=r"steps inside it|dropped on the way"):
        make_env = lambda: wrapper(plant(edit, dt=0.05)())  # noqa: E731
        duration(DOORS[door](make_env, reward_is="amount", dt=0.05 if door == "torchrl" else None))


def test_frames_that_torchrl_skips_are_refused(plant):
    inner = plant(silent, dt=0.05)
    for make_env in (
        lambda: GymWrapper(inner(), frame_skip=3),
        lambda: GymWrapper(inner()).append_transform(FrameSkipTransform(3)),
        lambda: hamflow.make("lq", lanes=1).append_transform(FrameSkipTransform(3)),
    ):
        with pytest.raises(SettingError, match="took 3 steps"):
            hamflow.from_torchrl(make_env, reward_is="amount")


def test_skipped_frames_are_taken_with_their_true_duration(plant):
    class Honest(Twice):
        def step(self, action):
            return *super().step(action)[:4], {"dt": 0.1}

    inner = plant(silent, dt=0.05)
    for one, dt in ((Twice(inner()), 0.1), (Honest(inner()), None)):
        assert duration(hamflow.from_gymnasium(one, reward_is="amount", dt=dt)) == pytest.approx(
            0.1
        )
        assert "step" not in vars(one.unwrapped)


def test_a_duration_that_torchrl_drops_is_not_replaced_by_the_attribute(plant):
    for make_env, dt in ((plant(dt=0.001), None), (plant(), 0.001), (plant(), None)):
        with pytest.raises(SettingError, match=r'info\["dt"\].*dropped'):
            DOORS["torchrl"](make_env, reward_is="rate", dt=dt)
    agreeing = plant(lambda env, *step: (*step[:4], {"dt": 0.1}), dt=0.1)
    assert duration(DOORS["torchrl"](agreeing, reward_is="rate")) == pytest.approx(0.1)


@pytest.mark.parametrize("draw", [np.random.random, random.random, lambda: torch.rand(1).item()])
def test_workers_draw_from_global_streams_of_their_own_that_follow_the_seed(plant, draw):
    make_env = plant(observe=lambda env: np.array([draw()]))
    env = hamflow.from_gymnasium(make_env, reward_is="rate", lanes=2, processes=2)

    def drawn(seed):
        lanes = env.spawn(2, seed)
        seen = lanes.rollout(3)["observation"].flatten().tolist()
        lanes.close()
        return seen

    first = drawn(0)
    assert drawn(0) == first and len({*first, *drawn(1)}) == 12


def test_the_old_interfaces_are_refused_with_the_remedy(plant):
    unseeded = plant(reset=lambda env: (np.zeros(1), {}))
    for make_env in (unseeded, lambda: gymnasium.Wrapper(unseeded())):
        with pytest.raises(SettingError, match=r"Define reset\(self, \*, seed=None"):
            hamflow.from_gymnasium(make_env, reward_is="rate")
    old = type("Old", (type("Env", (), {"__module__": "gym.core", "step": None}),), {})
    for given in (old, old()):
        with pytest.raises(SettingError, match=r"old gym package.*gymnasium.Env"):
            hamflow.from_gymnasium(given, reward_is="rate")


@pytest.mark.parametrize("reward_is", ["rate", "amount"])
def test_reward_sum_is_what_the_environment_s_rewards_add_up_to(plant, reward_is):
    paid = []
    make_env = plant(lambda env, *step: paid.append(step[1]) or step)
    env = hamflow.from_gymnasium(make_env(), reward_is=reward_is)
    result = hamflow.evaluate(lambda observation: [1.0], env, episodes=1)
    assert result.reward_sum == pytest.approx(sum(paid), rel=1e-5)
