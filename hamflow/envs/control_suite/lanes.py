"""What the simulator needs from many copies of one task, however they are stepped."""

from abc import ABC, abstractmethod

import mujoco
import numpy as np

WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Lanes(ABC):
    """Copies of a task. The first dimension of every array is the lane."""

    @abstractmethod
    def restart(self, lanes: np.ndarray, seeds: list[int]) -> None:
        """Begin an episode in each of the sorted `lanes`, as dm_control does from its seed."""

    @abstractmethod
    def act(self, action: np.ndarray) -> np.ndarray:
        """Set the controls, and return the reward rates of the present states under them."""

    @abstractmethod
    def advance(self, steps: np.ndarray, force: np.ndarray) -> None:
        """Take each lane's number of physics steps, maybe none, under a generalised force."""

    @abstractmethod
    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """New arrays of the present observations and reward rates."""

    @abstractmethod
    def states(self) -> np.ndarray:
        """Each lane's `WHOLE_STATE`."""

    @abstractmethod
    def set_states(self, states: np.ndarray) -> None:
        """Put the lanes back in `states`, as a step leaves them."""

    @abstractmethod
    def warnings(self) -> np.ndarray:
        """Counts of each `mjtWarning`, which are all zero until an episode goes wrong."""

    @abstractmethod
    def model(self, lane: int) -> mujoco.MjModel:
        """The model of the lane's present episode."""

    @abstractmethod
    def pose(self, lane: int) -> np.ndarray:
        """A copy of the lane's `qpos`."""
