"""Environments whose steps take a chosen time."""

import time

import gymnasium
import numpy as np


class Busy(gymnasium.Env):
    """A step keeps the processor busy for `seconds`."""

    observation_space = gymnasium.spaces.Box(-9.0, 9.0, (8,))
    dt = 0.01

    def __init__(self, seconds: float = 0.0, choices: int = 0) -> None:
        box = gymnasium.spaces.Box(-1.0, 1.0, (1,))
        self.seconds, self.action_space = (
            seconds,
            gymnasium.spaces.Discrete(choices) if choices else box,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(100, 300))
        return np.zeros(8, np.float32), {}

    def step(self, action):
        end = time.perf_counter() + self.seconds
        self.left -= 1
        result = np.full(8, self.left / 100, np.float32), self.left / 100, False, not self.left, {}
        while time.perf_counter() < end:
            pass
        return result


class BusyBatch(gymnasium.vector.VectorEnv):
    """`Busy` as one batch, whose step takes at least `seconds` for all of its environments."""

    single_observation_space = Busy.observation_space
    single_action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))
    dt = Busy.dt

    def __init__(self, seconds: float, num_envs: int) -> None:
        self.seconds, self.num_envs = seconds, num_envs
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(100, 300, self.num_envs)
        return self.observe(), {}

    def step(self, actions):
        end = time.perf_counter() + self.seconds
        self.left -= 1
        reward, ended, info = self.left / 100, self.left == 0, {"final_obs": self.observe()}
        self.left[ended] = self.np_random.integers(100, 300, ended.sum())
        result = self.observe(), reward, np.zeros_like(ended), ended, info
        while time.perf_counter() < end:
            pass
        return result

    def observe(self):
        return np.repeat(self.left[:, None] / 100, 8, 1).astype(np.float32)
