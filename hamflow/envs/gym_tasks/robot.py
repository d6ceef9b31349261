"""Gymnasium's MuJoCo robots, in one batch on the calling thread."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
import torch
from mujoco.batch import Batch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.envs import physics
from hamflow.envs.gym_tasks.rules import Rules
from hamflow.envs.gym_tasks.simulator import GymSimulator
from hamflow.envs.simulator import Hold
from hamflow.errors import SettingError

_NOTHING = int(mujoco.mjtStage.mjSTAGE_NONE)


class RobotSimulator(GymSimulator):
    """Holds each action for the nearest whole number of physics steps, and at least one.

    Where the horizon is not a whole number of steps, an episode's last step is a shorter one.
    `deviation` is that of the random force on each degree of freedom, drawn at every step.
    """

    has_impacts = True
    applied_force: np.ndarray
    """A generalised force, `[lanes, degrees of freedom]`, that acts until the user changes it."""
    saved = ("elapsed", "applied_force", "_steps_left")

    def __init__(
        self, rules: Rules, step: float, physics_step: float, horizon: float, deviation: float
    ) -> None:
        super().__init__(physics_step, horizon)
        self.rules, self.deviation = rules, deviation
        self.model = _load(rules.file)
        self.model.opt.timestep = physics_step
        self.observation_size = self.model.nq + self.model.nv
        low, high = self.model.actuator_ctrlrange.T.tolist()
        self.actions = Box(tuple(low), tuple(high))
        self.regular_duration = max(1, round(step / physics_step)) * physics_step
        self._clamp = physics.clamp_to(self.actions)
        self._episode_steps = max(1, math.ceil(horizon / physics_step - 1e-3))
        self._last_step = horizon - (self._episode_steps - 1) * physics_step
        self._uneven = abs(self._last_step / physics_step - 1) > 1e-6

    def allocate(self, lanes: int, generator: Generator) -> None:
        super().allocate(lanes, generator)
        # Only the state is read, so one MjData can serve all lanes, and it stays in the cache.
        self.batch = Batch(self.model, lanes, nthread=1)
        self.applied_force = np.zeros((lanes, self.model.nv))
        self._position, self._velocity = self.batch.bind("qpos"), self.batch.bind("qvel")
        self._control, self._force = self.batch.bind("ctrl"), self.batch.bind("qfrc_applied")
        self._warnings = self.batch.warning[..., 1]
        self._steps_left = np.full(lanes, self._episode_steps)
        self._silence = physics.Silence()

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        self._control[:] = control = self._clamp(action)
        steps = physics.whole_steps(duration.numpy(), self.physics_step, self._steps_left)
        span, ended = steps * self.physics_step, steps >= self._steps_left
        start = self._position[:, 0].copy()
        if self._uneven and ended.any():
            self._advance(steps - ended)
            self._take_last_step(ended)
            span[ended] = (steps[ended] - 1) * self.physics_step + self._last_step
        else:
            self._advance(steps)

        state = np.concatenate((self._position, self._velocity), 1)
        physics.require_sound(
            (state,),
            self._warnings,
            self.elapsed,
            control,
            self.physics_step,
            "noise or the applied force",
        )
        rate = (state[:, 0] - start) / span - self.rules.control_cost * np.vecdot(control, control)
        if self.rules.healthy is not None:
            rate += self.rules.healthy(state)
        self._steps_left -= steps
        return self._finish(span, rate, ended)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"physics": self.batch.state}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.batch.state[:] = state["physics"]

    def _advance(self, steps: np.ndarray) -> None:
        pushes = physics.pushes(steps, self.applied_force, self.deviation, self.generator)
        with self._silence:
            for counts, force in pushes:
                self._force[:] = force
                physics.step_batch(self.batch, counts)

    def _take_last_step(self, ended: np.ndarray) -> None:
        timestep = self.batch.expand("opt.timestep")
        timestep[ended] = self._last_step
        self._advance(ended.astype(np.int64))
        timestep[ended] = self.physics_step

    def _start(self, lanes: np.ndarray) -> None:
        self.batch.reset(lanes, stage=_NOTHING)
        spread, shape = self.rules.start_spread, (len(lanes), self.model.nv)
        self._position[lanes] += spread * self._uniform(len(lanes), self.model.nq)
        if self.rules.normal_start_velocity:
            velocity = torch.randn(shape, generator=self.generator, dtype=torch.float64).numpy()
        else:
            velocity = self._uniform(*shape)
        self._velocity[lanes] = spread * velocity
        self._steps_left[lanes] = self._episode_steps

    def _features(self) -> tuple[np.ndarray, ...]:
        velocity, top = self._velocity, self.rules.top_observed_speed
        if top < math.inf:
            velocity = np.minimum(np.maximum(velocity, -top), top)
        return self._position[:, 1:], velocity


def _load(file: str) -> mujoco.MjModel:
    """One of Gymnasium's models, found without importing its package."""
    package = find_spec("gymnasium")
    if package is None or package.origin is None:
        raise SettingError(f"The model {file} comes with Gymnasium. Run pip install gymnasium.")
    path = Path(package.origin).parent / "envs" / "mujoco" / "assets" / file
    # The cheetah's file uses a deprecated attribute.
    with physics.Silence():
        return mujoco.MjModel.from_xml_path(str(path))
