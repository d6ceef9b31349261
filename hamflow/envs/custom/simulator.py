"""A user's environment as a simulator. It keeps its own time, and its state cannot be saved."""

from contextlib import closing
from multiprocessing.util import Finalize
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.envs.custom.reader import FIGURES, EnvRecipe, Reader
from hamflow.envs.custom.workers import Workers
from hamflow.envs.physics import clamp_to
from hamflow.envs.simulator import Hold, Simulator
from hamflow.plumbing import seeds

TRIAL_STEPS = 100
"""Making one takes at least this many steps of uniform actions, and a whole episode."""
TRIAL_ENDS = 6
"""So many episodes must terminate at one time to show a deadline."""


class OwnSimulator(Simulator):
    """Copies of the environment are made at the first reset, so an unused batch costs nothing."""

    keeps_time = True
    is_resumable = False

    def __init__(self, recipe: EnvRecipe, most_lanes: int, processes: int) -> None:
        self.recipe, self.most_lanes, self.processes = recipe, most_lanes, processes
        if most_lanes > 1 or not processes:
            # Two at once show a function that always returns the same environment.
            with closing(self._open(2, min(1, processes))) as pair:
                pair.spaces()
        self.allocate(1, Generator().manual_seed(0))
        with closing(self), seeds.seeded(0, "trial"):
            self.layout, self.actions = self._reader().spaces()
            self.observation_size = self.layout.size
            actions = self.actions
            self._control = clamp_to(actions) if isinstance(actions, Box) else Tensor.numpy
            self._try()

    def allocate(self, lanes: int, generator: Generator) -> None:
        self.generator, self._count = generator, lanes
        self._lanes: Reader | Workers | None = None

    def restart(self, mask: Tensor) -> Tensor:
        lanes = np.flatnonzero(mask.numpy()).tolist()
        chosen = torch.randint(2**31, (len(lanes),), generator=self.generator).tolist()
        return torch.from_numpy(self._reader().reset(lanes, chosen))

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        observation, midpoint, figures = self._reader().step(self._control(action))
        *numbers, terminated, truncated = torch.from_numpy(figures).unbind(1)
        return Hold(
            observation=torch.from_numpy(observation),
            midpoint=torch.from_numpy(midpoint),
            terminated=terminated.bool(),
            truncated=truncated.bool(),
            **dict(zip(FIGURES, numbers, strict=True)),
        )

    def close(self) -> None:
        if self._lanes is not None:
            self._lanes = None
            self._close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy, here or on another machine, opens lanes of its own.
        return vars(self) | {"_lanes": None, "_close": None}

    def _reader(self) -> Reader | Workers:
        if self._lanes is None:
            self._lanes = self._open(self._count, self.processes)
            # At exit this runs before multiprocessing waits for the workers.
            self._close = Finalize(self, self._lanes.close, exitpriority=1)
        return self._lanes

    def _open(self, count: int, processes: int) -> Reader | Workers:
        return Workers(self.recipe, count, processes) if processes else Reader(self.recipe, count)

    def _try(self) -> None:
        """Find how long holds last, the length of an episode, and whether there are midpoints."""
        durations: list[float] = []
        ends: list[float] = []
        is_cut = False
        self.has_midpoints = False
        while len(durations) < TRIAL_STEPS or (len(ends) < TRIAL_ENDS and _are_alike(ends, is_cut)):
            before = len(durations)
            self.restart(torch.tensor([True]))
            ended = False
            while not ended:
                hold = self.hold(self.actions.random(1, self.generator), torch.zeros(1))
                durations.append(hold.duration.item())
                self.has_midpoints |= bool(hold.midpoint_duration)
                ended = bool(hold.terminated) or bool(hold.truncated)
            ends.append(sum(durations[before:]))
            is_cut |= not hold.terminated
        self.regular_duration, self.episode_duration = fmean(durations), fmean(ends)
        self.common_end = max(ends) if _are_alike(ends, is_cut) else None


def _are_alike(ends: list[float], is_cut: bool) -> bool:
    """Whether the episodes so far all terminated, and at about the same time."""
    return not is_cut and max(ends) <= 1.02 * min(ends)
