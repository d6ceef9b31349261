"""Episodes of one copy of a user's environment, with all that the checks look at."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from hamflow.actions import ActionSet
from hamflow.envs.custom.copies import Column, Copies, GymnasiumCopies, Step
from hamflow.envs.custom.reader import FIGURES, EnvRecipe, Reader
from hamflow.envs.custom.results import Rows, Slots
from hamflow.layouts import Layout

CLOCK_NAMES = ("t", "time", "now", "clock", "elapsed", "elapsed_time", "sim_time", "current_time")
"""What environments call their own time, maybe after an underscore."""


@dataclass
class Episode:
    """Lists over steps. Observations and clocks also have the start."""

    observations: list[np.ndarray] = field(default_factory=list)
    actions: list[torch.Tensor] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    """As the environment gave them."""
    clocks: list[dict[str, float]] = field(default_factory=list)
    machine_clocks: list[tuple[float, float]] = field(default_factory=list)
    """The time of day and the time since boot, when `clocks` were read."""
    terminated: bool = False
    truncated: bool = False
    rewritten: bool = False
    """Whether an observation changed after it had been returned."""
    stray: str | None = None
    """The first observation outside its space."""

    def equals(self, other: "Episode") -> bool:
        """Whether the two agree for as long as both last."""
        return all(
            np.array_equal(ours, theirs)
            for name in ("observations", "durations", "rewards")
            for ours, theirs in zip(getattr(self, name), getattr(other, name), strict=False)
        )


class _Tap(Copies):
    """One copy, whose last results can be looked at as they came."""

    def __init__(self, inner: Copies) -> None:
        self.inner = inner
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.stopwatch = inner.stopwatch

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[tuple[Rows, Any]]:
        for rows, observation in self.inner.reset(lanes, seeds):
            own = _first(observation) if isinstance(rows, Slots) else observation
            self.last: Step = (own, 0.0, False, False, {})
            yield rows, observation

    def step(self, actions: np.ndarray) -> Iterator[tuple[Rows, Step]]:
        for rows, step in self.inner.step(actions):
            self.last = _first(step) if isinstance(rows, Slots) else step
            yield rows, step

    def dt(self) -> Column:
        return self.inner.dt()

    def close(self) -> None:
        self.inner.close()


def _first(batch: Any) -> Any:
    """The first environment's part of a batched result."""
    if isinstance(batch, Mapping):
        return {key: _first(part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_first, batch))
    is_batched = isinstance(batch, list) or bool(getattr(batch, "shape", ()))
    return batch[0] if is_batched and len(batch) else batch


class Recorder:
    """Steps one copy through the same reader as training does."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._tap = _Tap(recipe.kind(recipe.make_env, 1))
        self._reader = Reader(replace(recipe, kind=lambda make_env, count: self._tap), 1)
        self.layout: Layout = self._reader.layout
        self.actions: ActionSet = self._reader.actions
        spec = getattr(getattr(self._tap.inner, "envs", [None])[0], "spec", None)
        limit = recipe.episode_duration or recipe.horizon
        self.has_limit = bool(limit or getattr(spec, "max_episode_steps", None))

    def play(
        self,
        seed: int,
        action_seed: int,
        steps: int | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Episode:
        """An episode of uniform actions, or its first `steps`."""
        episode, generator = Episode(), torch.Generator().manual_seed(action_seed)
        self._note(episode, self._reader.reset([0], [seed]))
        while not (episode.terminated or episode.truncated or len(episode.durations) == steps):
            meanwhile()
            before = self._tap.last[0]
            kept = self._parts(before)
            episode.actions.append(self.actions.random(1, generator))
            observation, _, figures = self._reader.step(episode.actions[-1].numpy().copy())
            episode.rewritten |= not all(
                map(np.array_equal, kept, self._parts(before), strict=True)
            )
            episode.durations.append(figures[0, FIGURES.index("duration")])
            episode.rewards.append(np.asarray(self._tap.last[1]).item())
            episode.terminated, episode.truncated = map(bool, figures[0, -2:])
            self._note(episode, observation)
        return episode

    def close(self) -> None:
        self._reader.close()

    def _parts(self, observation: Any) -> list[np.ndarray]:
        return [np.array(entry.pick(observation)) for entry in self.layout.entries]

    def _note(self, episode: Episode, vectors: np.ndarray) -> None:
        observation, *_, info = self._tap.last
        episode.observations.append(vectors[0].copy())
        for entry, part in zip(self.layout.entries, self._parts(observation), strict=True):
            space = entry.pick(self._tap.observation_space)
            if episode.stray is None and hasattr(space, "low"):
                part = part.reshape(entry.shape).astype(space.dtype)
                if ((part < space.low) | (part > space.high)).any():
                    episode.stray = f"{entry.name} = {part.ravel()[:8].tolist()}"
        found = {f'info["{name}"]': info.get(name) for name in CLOCK_NAMES}
        if isinstance(inner := self._tap.inner, GymnasiumCopies):
            env: Any = inner.envs[0].unwrapped
            names = (prefix + name for name in CLOCK_NAMES for prefix in ("", "_"))
            found |= {name: vars(env).get(name) for name in names}
            with suppress(AttributeError):
                found["data.time"] = env.data.time
        # A whole number is a count of steps.
        times = {
            k: v for k, v in found.items() if isinstance(v, Real) and not isinstance(v, Integral)
        }
        episode.clocks.append({name: float(reading) for name, reading in times.items()})
        episode.machine_clocks.append((time.time(), time.monotonic()))
