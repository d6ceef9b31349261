"""Gymnasium's pendulum, at any step."""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.envs import physics
from hamflow.envs.gym_tasks.simulator import GymSimulator
from hamflow.envs.simulator import Hold

TORQUES = Box((-2.0,), (2.0,))
TOP_SPEED = 8.0


class PendulumSimulator(GymSimulator):
    """Takes each hold exactly, in the fewest equal steps that are no longer than `physics_step`."""

    observation_size = 4
    actions = TORQUES
    saved = ("elapsed", "angle", "velocity")

    def __init__(self, step: float, physics_step: float, horizon: float, noise: float) -> None:
        super().__init__(physics_step, horizon)
        self.regular_duration = step
        self.noise = noise
        self._clamp = physics.clamp_to(TORQUES)

    def allocate(self, lanes: int, generator: Generator) -> None:
        super().allocate(lanes, generator)
        self.angle, self.velocity = np.zeros((2, lanes))

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        control = self._clamp(action)
        asked, left = duration.numpy(), self.episode_duration - self.elapsed
        # The margin keeps rounding in the elapsed time from leaving a sliver of a last hold.
        ended = left <= asked * (1 + 1e-3)
        span = np.where(ended & (left > 0), left, asked)
        counts = np.maximum(np.ceil(span / self.physics_step - 1e-6), 1)
        step, torque = span / counts, control[:, 0]

        angle, velocity, cost = self.angle, self.velocity, np.zeros(len(span))
        for taken in range(int(counts.max())):
            dt = step * (counts > taken) if taken else step
            tilt = (angle + math.pi) % math.tau - math.pi
            cost += (tilt**2 + 0.1 * velocity**2) * dt
            velocity = velocity + (15 * np.sin(angle) + 3 * torque) * dt
            if self.noise:
                shock = torch.randn(len(dt), generator=self.generator).numpy()
                velocity += self.noise * np.sqrt(dt) * shock
            velocity = np.minimum(np.maximum(velocity, -TOP_SPEED), TOP_SPEED)
            angle = angle + velocity * dt
        rate = -0.001 * torque**2 - cost / span

        physics.require_sound(
            (angle, rate), None, self.elapsed, control, self.physics_step, "or noise"
        )
        self.angle, self.velocity = angle, velocity
        return self._finish(span, rate, ended)

    def _start(self, lanes: np.ndarray) -> None:
        self.angle[lanes] = math.pi * self._uniform(len(lanes))
        self.velocity[lanes] = self._uniform(len(lanes))

    def _features(self) -> tuple[np.ndarray, ...]:
        angle = self.angle[:, None]
        return np.cos(angle), np.sin(angle), self.velocity[:, None]
