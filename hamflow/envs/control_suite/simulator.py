"""Holds of any length on a DeepMind Control task."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.envs import physics
from hamflow.envs.control_suite.lanes import Lanes
from hamflow.envs.control_suite.original import Original
from hamflow.envs.control_suite.tracing import Trace, TracedLanes
from hamflow.envs.simulator import Hold, Simulator
from hamflow.errors import SettingError, require_count, require_positive

MOST_LANES = 4_096
"""Each lane reserves over 10 MB of address space for MuJoCo's contacts and constraints."""


def episode_seeds(count: int, generator: Generator) -> list[int]:
    """The dm_control seeds of the next `count` episodes."""
    return torch.randint(2**32, (count,), generator=generator).tolist()


class ControlSimulator(Simulator):
    """Holds each action for the nearest whole number of physics steps, and at least one.

    The last hold of an episode is cut to end with it, and the episode is truncated. Times are in
    seconds.
    """

    has_impacts = True
    reward_spread = 0.3
    """Rewards lie between 0 and 1, though random actions earn almost none."""
    applied_force: np.ndarray
    """A generalised force, `[lanes, degrees of freedom]`, that acts until the user changes it."""
    saved = ("applied_force", "_elapsed_steps", "_observation", "_seeds")

    def __init__(
        self,
        original: Original,
        kind: Callable[[Original, int], Lanes],
        episode_duration: float,
        *,
        force_noise: float = 0.0,
        midpoints: bool = True,
    ) -> None:
        require_positive("episode_duration", episode_duration)
        require_positive("force_noise", force_noise, or_zero=True)
        if not isinstance(midpoints, bool):
            raise SettingError(f"midpoints is {midpoints!r}. Pass True or False.")
        self.physics_step: float = original.physics.timestep()
        self.force_noise = force_noise
        self.midpoints = midpoints
        self.observation_size = len(original.observation())
        self.actions = original.actions
        self.episode_duration = episode_duration
        self.regular_duration = original.control_step
        self._original, self._kind = original, kind
        self._episode_steps = max(1, round(episode_duration / self.physics_step))
        self._clamp = physics.clamp_to(original.actions)

    def allocate(self, lanes: int, generator: Generator) -> None:
        require_count("lanes", lanes, most=MOST_LANES)
        self.generator = generator
        self.lanes = self._kind(self._original, lanes)
        self.applied_force = np.zeros((lanes, self._original.physics.model.nv))
        self._elapsed_steps = np.zeros(lanes, dtype=np.int64)
        self._seeds = np.zeros(lanes, dtype=np.int64)
        self._observation = np.zeros((lanes, self.observation_size))

    def traced(self) -> tuple["ControlSimulator", list[Trace]]:
        """A copy to allocate, and the list that will gather the episodes of its first lane."""
        traces: list[Trace] = []
        twin = copy.copy(self)
        twin._kind = lambda original, count: TracedLanes(self._kind(original, count), traces)
        return twin, traces

    def restart(self, mask: Tensor) -> Tensor:
        lanes = np.flatnonzero(mask.numpy())
        self._seeds[lanes] = seeds = episode_seeds(len(lanes), self.generator)
        self.lanes.restart(lanes, seeds)
        self._elapsed_steps[lanes] = 0
        self._observation, _ = self.lanes.read()
        return torch.from_numpy(self._observation)

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        control = self._clamp(action)
        left = self._episode_steps - self._elapsed_steps
        steps = physics.whole_steps(duration.numpy(), self.physics_step, left)
        early = steps // 2 if self.midpoints else np.zeros_like(steps)
        late = steps - early

        start_rate = self.lanes.act(control)
        midpoint, middle_rate = self._observation, start_rate
        if early.any():
            midpoint, middle_rate = self._advance(early)
        observation, end_rate = self._advance(late)
        first = (start_rate + middle_rate) * early * (self.physics_step / 2)
        reward = first + (middle_rate + end_rate) * late * (self.physics_step / 2)

        physics.require_sound(
            (observation, midpoint, reward),
            self.lanes.warnings(),
            self._elapsed_steps * self.physics_step,
            control,
            self.physics_step,
            "force_noise or the applied force",
        )
        self._observation = observation
        self._elapsed_steps += steps
        return Hold(
            observation=torch.from_numpy(observation),
            duration=torch.from_numpy(steps * self.physics_step),
            reward=torch.from_numpy(reward),
            lump=torch.zeros(len(steps)),
            reward_rate=torch.from_numpy(end_rate),
            midpoint=torch.from_numpy(midpoint),
            midpoint_duration=torch.from_numpy(early * self.physics_step),
            midpoint_reward=torch.from_numpy(first),
            terminated=torch.zeros(len(steps), dtype=torch.bool),
            truncated=torch.from_numpy(steps >= left),
        )

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"physics": self.lanes.states()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        # An episode's seed may have moved a target, which is part of the model.
        self.lanes.restart(np.arange(len(self._seeds)), self._seeds.tolist())
        self.lanes.set_states(state["physics"])
        self.lanes.read()

    def _advance(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observations and reward rates after each lane's `steps`."""
        deviation = physics.diffusion_deviation(self.force_noise, self.physics_step)
        for counts, force in physics.pushes(steps, self.applied_force, deviation, self.generator):
            self.lanes.advance(counts, force)
        return self.lanes.read()
