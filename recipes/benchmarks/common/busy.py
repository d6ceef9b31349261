"""An environment whose steps take a chosen time."""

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
