"""What the Gymnasium tasks share: a horizon, a clock in the observation, and no midpoints."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.envs.simulator import Hold, Simulator


class GymSimulator(Simulator):
    """The last hold is cut to end at the horizon, where the episode terminates with no payment.

    The elapsed time is the last entry of the observation. Times are in seconds.
    """

    def __init__(self, physics_step: float, horizon: float) -> None:
        self.physics_step = physics_step
        self.horizon = self.episode_duration = horizon

    def allocate(self, lanes: int, generator: Generator) -> None:
        self.generator = generator
        self.elapsed = np.zeros(lanes)
        self._zero, self._never = torch.zeros(lanes), torch.zeros(lanes, dtype=torch.bool)

    def restart(self, mask: Tensor) -> Tensor:
        lanes = np.flatnonzero(mask.numpy())
        self._start(lanes)
        self.elapsed[lanes] = 0
        return self._observe()

    @abstractmethod
    def _start(self, lanes: np.ndarray) -> None:
        """Draw a state from Gymnasium's distribution in each of the sorted `lanes`."""

    @abstractmethod
    def _features(self) -> tuple[np.ndarray, ...]:
        """The columns of Gymnasium's observation."""

    def _uniform(self, *shape: int) -> np.ndarray:
        """Random numbers between −1 and 1."""
        return 2 * torch.rand(shape, generator=self.generator, dtype=torch.float64).numpy() - 1

    def _observe(self) -> Tensor:
        columns = (*self._features(), self.elapsed[:, None])
        return torch.from_numpy(np.concatenate(columns, 1, dtype=np.float32))

    def _finish(self, duration: np.ndarray, rate: np.ndarray, ended: np.ndarray) -> Hold:
        """Count a hold whose mean reward rate was `rate`, and describe it."""
        self.elapsed += duration
        self.elapsed[ended] = self.episode_duration
        observation = self._observe()
        return Hold(
            observation=observation,
            duration=torch.from_numpy(duration),
            reward=torch.from_numpy(rate * duration),
            lump=self._zero,
            reward_rate=torch.from_numpy(rate),
            midpoint=observation,
            midpoint_duration=self._zero,
            midpoint_reward=self._zero,
            terminated=torch.from_numpy(ended),
            truncated=self._never,
        )
