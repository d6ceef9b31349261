"""Lanes of any task, as a loop over dm_control's own objects."""

from contextlib import suppress

import mujoco
import numpy as np
from dm_control.rl.control import PhysicsError

from hamflow.envs.control_suite.lanes import WHOLE_STATE, Lanes
from hamflow.envs.control_suite.original import Original


class LoopedLanes(Lanes):
    """One copy of the task for each lane, read again only after it has moved."""

    def __init__(self, original: Original, count: int) -> None:
        self.copies = [original.copy() for _ in range(count)]
        self._observations = np.zeros((count, len(original.observation())))
        self._rates = np.zeros(count)
        self._stale: set[int] = set()

    def restart(self, lanes: np.ndarray, seeds: list[int]) -> None:
        for lane, seed in zip(lanes, seeds, strict=True):
            self.copies[lane].restart(seed)
            self._stale.add(lane)

    def act(self, action: np.ndarray) -> np.ndarray:
        for lane, each in enumerate(self.copies):
            each.task.before_step(action[lane], each.physics)
            self._rates[lane] = each.reward_rate()
        return self._rates.copy()

    def advance(self, steps: np.ndarray, force: np.ndarray) -> None:
        for lane in np.flatnonzero(steps).tolist():
            each = self.copies[lane]
            each.physics.data.qfrc_applied[:] = force[lane]
            # The warning behind the error stays counted, and is reported with its lane and time.
            with suppress(PhysicsError):
                each.physics.step(int(steps[lane]))
            each.task.after_step(each.physics)
            self._stale.add(lane)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        while self._stale:
            lane = self._stale.pop()
            self._observations[lane] = self.copies[lane].observation()
            self._rates[lane] = self.copies[lane].reward_rate()
        return self._observations.copy(), self._rates.copy()

    def states(self) -> np.ndarray:
        return np.array([each.physics.get_state(WHOLE_STATE) for each in self.copies])

    def set_states(self, states: np.ndarray) -> None:
        for each, state in zip(self.copies, states, strict=True):
            each.physics.set_state(state, WHOLE_STATE)
            each.physics.forward()
        self._stale.update(range(len(self.copies)))

    def warnings(self) -> np.ndarray:
        return np.array([each.physics.data.warning.number for each in self.copies])

    def model(self, lane: int) -> mujoco.MjModel:
        return self.copies[lane].physics.model.ptr

    def pose(self, lane: int) -> np.ndarray:
        return self.copies[lane].physics.data.qpos.copy()
