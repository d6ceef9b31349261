"""The observations and rewards of four domains, computed for all lanes at once.

Every array that a creature keeps is a live view into its batch.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import mujoco
import numpy as np
from mujoco.batch import Batch

from hamflow.envs.control_suite.original import Original


class Creature(ABC):
    """A body that is paid for moving at up to `speed`, in metres per second.

    Its reward rate is `state_reward() * thrift(action)`.
    """

    def __init__(self, batch: Batch, speed: float) -> None:
        self.speed = speed
        self._model = batch.model
        self._qpos, self._qvel = batch.bind("qpos"), batch.bind("qvel")
        self._sensors = batch.bind("sensordata")

    @abstractmethod
    def observation(self) -> np.ndarray:
        """A new array of dm_control's observations, flattened in its order."""

    @abstractmethod
    def state_reward(self) -> np.ndarray:
        """The factor of the reward rate that depends on the state."""

    def thrift(self, action: np.ndarray) -> np.ndarray | float:
        """The factor of the reward rate that depends on the action."""
        return 1.0

    def start(self, original: Original, seed: int) -> None:
        """Put `original` in the first state of the episode of `seed`."""
        original.restart(seed)

    def _sensor(self, name: str) -> np.ndarray:
        sensor = self._model.sensor(name)
        return self._sensors[:, sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]

    def _body(self, name: str) -> int:
        return self._model.body(name).id


class Cheetah(Creature):
    """Paid for its forward speed alone."""

    def __init__(self, batch: Batch, speed: float) -> None:
        super().__init__(batch, speed)
        self._forward = self._sensor("torso_subtreelinvel")[:, 0]

    def observation(self) -> np.ndarray:
        return np.concatenate([self._qpos[:, 1:], self._qvel], 1)

    def state_reward(self) -> np.ndarray:
        return _saturate(self._forward / self.speed)


class Walker(Creature):
    """Paid for a high, upright torso, and up to six times that for forward speed."""

    def __init__(self, batch: Batch, speed: float) -> None:
        super().__init__(batch, speed)
        frames, torso = batch.bind("xmat"), self._body("torso")
        self._orientations = frames[:, 1:, 0:3:2]
        self._upright = frames[:, torso, 8]
        self._height = batch.bind("xpos")[:, torso, 2]
        self._forward = self._sensor("torso_subtreelinvel")[:, 0]

    def observation(self) -> np.ndarray:
        orientations = self._orientations.reshape(len(self._qvel), -1)
        return np.concatenate([orientations, self._height[:, None], self._qvel], 1)

    def state_reward(self) -> np.ndarray:
        posture = 0.75 * _tallness(self._height, 1.2, 0.6) + 0.125 * (1 + self._upright)
        return posture * _pace(self._forward / self.speed)


class Humanoid(Creature):
    """Paid for a high head, an upright torso, speed in any direction, and small controls."""

    def __init__(self, batch: Batch, speed: float) -> None:
        super().__init__(batch, speed)
        torso, self._places = self._body("torso"), batch.bind("xpos")
        self._centre = self._places[:, torso, None]
        self._frame = batch.bind("xmat").reshape(batch.nsim, -1, 3, 3)[:, torso]
        self._height = self._places[:, self._body("head"), 2]
        limbs = ("left_hand", "left_foot", "right_hand", "right_foot")
        self._limbs = np.array([self._body(limb) for limb in limbs])
        self._velocity = self._sensor("torso_subtreelinvel")

    def observation(self) -> np.ndarray:
        limbs = (self._places.take(self._limbs, 1) - self._centre) @ self._frame
        posture = [self._height[:, None], limbs.reshape(len(limbs), -1), self._frame[:, 2]]
        return np.concatenate([self._qpos[:, 7:], *posture, self._velocity, self._qvel], 1)

    def state_reward(self) -> np.ndarray:
        posture = _tallness(self._height, 1.4, 0.35) * _saturate((1 + self._frame[:, 2, 2]) / 1.9)
        return posture * _pace(np.hypot(self._velocity[:, 0], self._velocity[:, 1]) / self.speed)

    def thrift(self, action: np.ndarray) -> np.ndarray:
        return 1 - np.square(action).sum(1) / (5 * action.shape[1])


class Quadruped(Creature):
    """Paid for an upright torso: half for standing, and the rest for speed along the torso."""

    def __init__(self, batch: Batch, speed: float) -> None:
        super().__init__(batch, speed)
        self._upright = batch.bind("xmat")[:, self._body("torso"), 8]
        self._velocity = self._sensor("velocimeter")
        self._plain = [
            self._qpos[:, 7:],
            self._qvel[:, 6:],
            batch.bind("act"),
            self._velocity,
            self._upright[:, None],
            self._sensor("imu_accel"),
            self._sensor("imu_gyro"),
        ]
        kinds = (int(mujoco.mjtSensor.mjSENS_FORCE), int(mujoco.mjtSensor.mjSENS_TORQUE))
        loads = np.isin(self._model.sensor_type, kinds).repeat(self._model.sensor_dim)
        self._loads = np.flatnonzero(loads)

    def observation(self) -> np.ndarray:
        return np.concatenate([*self._plain, np.arcsinh(self._sensors.take(self._loads, 1))], 1)

    def state_reward(self) -> np.ndarray:
        return (1 + self._upright) / 2 * _saturate((1 + self._velocity[:, 0] / self.speed) / 2)

    def start(self, original: Original, seed: int) -> None:
        # dm_control lifts the body a centimetre at a time until it is clear of the floor, with two
        # full forward passes at each. Bisection over the same heights finds the same one.
        model, data = original.physics.model.ptr, original.physics.data.ptr
        original.task.random.seed(seed)
        turn = original.task.random.standard_normal(4)
        mujoco.mj_resetData(model, data)
        data.qpos[3:7] = turn / np.linalg.norm(turn)

        def is_clear(height: float) -> bool:
            data.qpos[2] = height
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            return data.ncon == 0

        heights = np.full(255, 0.01).cumsum()
        data.qpos[2] = heights[bisect_left(heights, True, key=is_clear)]


def _saturate(share: np.ndarray) -> np.ndarray:
    # On a few dozen numbers, np.clip spends longer on its checks than this does in all.
    return np.minimum(np.maximum(share, 0.0), 1.0)


def _tallness(height: np.ndarray, enough: float, margin: float) -> np.ndarray:
    """1 from `enough` upward, and a Gaussian below that has fallen to 0.1 after `margin`."""
    return 0.1 ** np.square(np.maximum(enough - height, 0.0) / margin)


def _pace(share: np.ndarray) -> np.ndarray:
    """From 1/6 at rest to 1 at the full speed."""
    return (1 + 5 * _saturate(share)) / 6


CREATURES: dict[str, Callable[[Batch], Creature]] = {
    "cheetah-run": partial(Cheetah, speed=10.0),
    "walker-walk": partial(Walker, speed=1.0),
    "walker-run": partial(Walker, speed=8.0),
    "quadruped-walk": partial(Quadruped, speed=0.5),
    "quadruped-run": partial(Quadruped, speed=5.0),
    "humanoid-walk": partial(Humanoid, speed=1.0),
    "humanoid-run": partial(Humanoid, speed=10.0),
}
