"""A user's environment as a simulator. It keeps its own time, and its state cannot be saved."""

import math
from contextlib import closing
from multiprocessing.util import Finalize
from numbers import Real
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.envs.custom.instance import Instance
from hamflow.envs.custom.reader import FIGURES, EnvRecipe, Reader
from hamflow.envs.custom.vector_copies import gymnasium_copies
from hamflow.envs.custom.workers import Workers
from hamflow.envs.physics import clamp_to
from hamflow.envs.simulator import Hold, Simulator
from hamflow.errors import SettingError
from hamflow.plumbing import seeds

USUAL_LANES = 64
TRIAL_STEPS = 100
"""Making one takes at least this many steps of uniform actions, and a whole episode."""
TRIAL_ENDS = 6
"""So many episodes must terminate at one time to show a deadline."""
GUESSED_STEPS = 200
"""The length of an episode that has not been tried."""


class OwnSimulator(Simulator):
    """Copies of the environment are made at the first reset, so an unused batch costs nothing."""

    keeps_time = True
    is_resumable = False
    has_midpoints = False
    has_cost = False
    """Whether a step has reported one."""
    is_original = False
    """Whether it is the batch that the user was given, and no spawn of that."""

    def __init__(self, recipe: EnvRecipe, most_lanes: int | None, processes: int) -> None:
        self.recipe, self.processes, self.horizon = recipe, processes, recipe.horizon
        self.pays_amounts = recipe.reward_is == "amount"
        self._instance = recipe.make_env if isinstance(recipe.make_env, Instance) else None
        self.is_single = self._instance is not None
        if processes and most_lanes != 1:
            # Two at once show a function that always returns the same environment.
            with closing(Workers(recipe, 2, 1)) as pair:
                pair.spaces()
        self.allocate(1, Generator().manual_seed(0))
        with closing(self), seeds.seeded(0, "trial"):
            self.layout, self.actions, self.width = (reader := self._reader()).spaces()
            is_vector = self.width > 1 and recipe.kind is gymnasium_copies
            usual = self.width * max(1, processes) if is_vector else USUAL_LANES
            self.most_lanes, self.is_vector = most_lanes or usual, is_vector
            self.observation_size = self.layout.size
            actions = self.actions
            self._control = clamp_to(actions) if isinstance(actions, Box) else Tensor.numpy
            if self.is_single and isinstance(reader, Reader):
                self._guess(recipe.dt or reader.copies.dt()[0])
            else:
                self._try()

    def allocate(self, lanes: int, generator: Generator) -> None:
        if self.is_single and lanes > 1:
            raise SettingError(
                f"This environment exists only once, so it cannot fill {lanes} lanes. Ask for one,"
                " or pass a function that builds a new environment at every call."
            )
        self.generator, self._count, self.is_original = generator, lanes, False
        self._lanes: Reader | Workers | None = None

    def restart(self, mask: Tensor) -> Tensor:
        lanes = np.flatnonzero(mask.numpy()).tolist()
        chosen = torch.randint(2**31, (len(lanes),), generator=self.generator).tolist()
        return torch.from_numpy(self._reader().reset(lanes, chosen))

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        if self._lanes is None:
            raise SettingError(
                "This batch is in no episode: it is new, was closed, or has lent out its only"
                " environment. Call reset before step."
            )
        observation, midpoint, figures = self._lanes.step(self._control(action))
        *numbers, cost, has_cost, terminated, truncated = figures.T
        self.has_cost = self.has_cost or bool(has_cost.any())
        return Hold(
            observation=torch.from_numpy(observation),
            midpoint=torch.from_numpy(midpoint),
            terminated=torch.from_numpy(terminated != 0),
            truncated=torch.from_numpy(truncated != 0),
            cost=torch.from_numpy(cost) if self.has_cost else None,
            **dict(zip(FIGURES, map(torch.from_numpy, numbers), strict=True)),
        )

    def claim(self) -> None:
        """If the environment exists only once, keep other batches from it until `close`."""
        if self._instance and (user := self._instance.user) is not self:
            # The original gives way, because closing it would close the environment.
            if isinstance(user, OwnSimulator) and user.is_original:
                user._release()
            self._instance.lend(self)

    def close(self) -> None:
        self._release()
        if self._instance and self.is_original:
            if isinstance(user := self._instance.user, OwnSimulator):
                user._release()
            self._instance.close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy, here or on another machine, opens lanes of its own.
        return vars(self) | {"_lanes": None, "_close": None}

    def _release(self) -> None:
        if self._lanes is not None:
            self._lanes = None
            self._close()
        if self._instance and self._instance.user is self:
            self._instance.take_back()

    def _reader(self) -> Reader | Workers:
        if self._lanes is None:
            self.claim()
            self._lanes = self._open(self._count, self.processes)
            # At exit this runs before multiprocessing waits for the workers.
            self._close = Finalize(self, self._lanes.close, exitpriority=1)
        return self._lanes

    def _open(self, count: int, processes: int) -> Reader | Workers:
        if processes:
            return Workers(self.recipe, count, processes, self.generator.initial_seed())
        return Reader(self.recipe, count)

    def _guess(self, dt: Any) -> None:
        """In place of a trial, since every step of the only instance may be dear."""
        is_known = isinstance(dt, Real) and 0 < float(dt) < math.inf
        self.regular_duration = float(dt) if is_known else 1.0
        guess = GUESSED_STEPS * self.regular_duration
        self.episode_duration = self.horizon or self.recipe.episode_duration or guess

    def _try(self) -> None:
        """Find how long holds last, the length of an episode, and whether there are midpoints."""
        durations: list[float] = []
        ends: list[float] = []
        is_cut, least_ends = False, 1 if self.horizon else TRIAL_ENDS
        while len(durations) < TRIAL_STEPS or (len(ends) < least_ends and _are_alike(ends, is_cut)):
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
        if not self.horizon:
            self.common_end = max(ends) if _are_alike(ends, is_cut) else None
        elif is_cut and max(ends) < self.horizon * (1 - 1e-6):
            raise SettingError(
                f"The environment truncates its episodes by time {max(ends):.6g}, so they never"
                f" reach the horizon {self.horizon:g}. Raise its time limit, or lower the horizon."
            )
        else:
            self.episode_duration = self.horizon


def _are_alike(ends: list[float], is_cut: bool) -> bool:
    """Whether the episodes so far all terminated, and at about the same time."""
    return not is_cut and max(ends) <= 1.02 * min(ends)
