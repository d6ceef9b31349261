"""Lanes of a task that has a vectorised form, stepped inside MuJoCo."""

from collections.abc import Callable

import mujoco
import numpy as np
from mujoco.batch import Batch

from hamflow.envs.control_suite.creatures import Creature
from hamflow.envs.control_suite.lanes import WHOLE_STATE, Lanes
from hamflow.envs.control_suite.original import Original
from hamflow.envs.physics import step_batch

# As after dm_control's step: positions and velocities are current, and force sensors are not.
_AFTER_STEP = int(mujoco.mjtStage.mjSTAGE_VEL)
_NOTHING = int(mujoco.mjtStage.mjSTAGE_NONE)


class BatchedLanes(Lanes):
    """One `Batch` on the calling thread, whose lanes are grouped by their number of steps."""

    def __init__(self, original: Original, count: int, kind: Callable[[Batch], Creature]) -> None:
        # A persistent batch resumes from the stages that an observation needed. Otherwise they
        # are computed twice, which nearly doubles the cost of a one-step hold.
        self.batch = Batch(original.physics.model.ptr, count, nthread=1, persistent=True)
        self.creature = kind(self.batch)
        self._starter = original.copy()
        self._control, self._force = self.batch.bind("ctrl"), self.batch.bind("qfrc_applied")
        self._state_reward = np.zeros(count)
        self._thrift: np.ndarray | float = 1.0

    def restart(self, lanes: np.ndarray, seeds: list[int]) -> None:
        self.batch.reset(lanes, stage=_NOTHING)
        physics = self._starter.physics
        for lane, seed in zip(lanes, seeds, strict=True):
            self.creature.start(self._starter, seed)
            self.batch.state[lane] = physics.get_state(WHOLE_STATE)
        self.batch.forward(lanes)

    def act(self, action: np.ndarray) -> np.ndarray:
        self._control[:] = action
        self._thrift = self.creature.thrift(action)
        return self._state_reward * self._thrift

    def advance(self, steps: np.ndarray, force: np.ndarray) -> None:
        self._force[:] = force
        step_batch(self.batch, steps, _AFTER_STEP)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        self._state_reward = self.creature.state_reward()
        return self.creature.observation(), self._state_reward * self._thrift

    def states(self) -> np.ndarray:
        return self.batch.state

    def set_states(self, states: np.ndarray) -> None:
        self.batch.state[:] = states
        self.batch.forward()

    def warnings(self) -> np.ndarray:
        return self.batch.warning[..., 1]

    def model(self, lane: int) -> mujoco.MjModel:
        return self._starter.physics.model.ptr

    def pose(self, lane: int) -> np.ndarray:
        return self.batch.bind("qpos")[lane].copy()
