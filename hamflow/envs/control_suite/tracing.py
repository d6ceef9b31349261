"""The poses of an episode, kept as it is simulated and resampled at a fixed rate."""

import copy
import math
from dataclasses import dataclass

import mujoco
import numpy as np

from hamflow.envs.control_suite.lanes import Lanes


@dataclass(frozen=True)
class Trace:
    """An episode's own model, and its `qpos` at the start and after every physics step."""

    model: mujoco.MjModel
    poses: list[np.ndarray]

    def resample(self, frame_rate: float) -> np.ndarray:
        """The poses at times 0, 1/`frame_rate`, 2/`frame_rate`, … before the episode's end."""
        steps_per_frame = 1 / (frame_rate * self.model.opt.timestep)
        count = math.ceil(round((len(self.poses) - 1) / steps_per_frame, 6))
        return np.array([self._pose(frame * steps_per_frame) for frame in range(count)])

    def _pose(self, steps: float) -> np.ndarray:
        # A weighted mean of two poses would be wrong for the quaternions in them.
        whole, part = divmod(steps, 1)
        pose, change = self.poses[int(whole)].copy(), np.zeros(self.model.nv)
        mujoco.mj_differentiatePos(self.model, change, 1.0, pose, self.poses[int(whole) + 1])
        mujoco.mj_integratePos(self.model, pose, change, part)
        return pose


class TracedLanes(Lanes):
    """Lanes that move exactly as `inner` does, and add each episode of lane 0 to `traces`."""

    def __init__(self, inner: Lanes, traces: list[Trace]) -> None:
        self._inner, self._traces = inner, traces

    def restart(self, lanes: np.ndarray, seeds: list[int]) -> None:
        self._inner.restart(lanes, seeds)
        if 0 in lanes:
            # A copy, because the next reset may move a target or reshape the terrain.
            self._traces.append(Trace(copy.copy(self.model(0)), [self.pose(0)]))

    def advance(self, steps: np.ndarray, force: np.ndarray) -> None:
        for taken in range(steps.max()):
            self._inner.advance((steps > taken).astype(np.int64), force)
            if steps[0] > taken:
                self._traces[-1].poses.append(self.pose(0))

    def act(self, action: np.ndarray) -> np.ndarray:
        return self._inner.act(action)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return self._inner.read()

    def states(self) -> np.ndarray:
        return self._inner.states()

    def set_states(self, states: np.ndarray) -> None:
        self._inner.set_states(states)

    def warnings(self) -> np.ndarray:
        return self._inner.warnings()

    def model(self, lane: int) -> mujoco.MjModel:
        return self._inner.model(lane)

    def pose(self, lane: int) -> np.ndarray:
        return self._inner.pose(lane)
