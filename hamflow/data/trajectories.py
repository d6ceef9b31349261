"""The decisions of an evaluation, kept as they are made and turned into a data frame on demand."""

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.layouts import Layout

if TYPE_CHECKING:
    import pandas as pd

MOST_NUMBERS = 10_000_000
"""Of four bytes each. Beyond that the last episodes are left out, but never the first."""
FIGURES = (keys.DURATION, keys.REWARD, keys.LUMP, keys.COST)
RESERVED = ("episode", "time", keys.DURATION, keys.REWARD, keys.REWARD_RATE, keys.COST)


class Trajectories:
    """Every decision of the first `kept` of the `episodes` that follow from `seed`."""

    def __init__(self, layout: Layout, actions: ActionSet, episodes: int, seed: int) -> None:
        self._layout, self._actions = layout, actions
        self.episodes, self.kept, self.seed = episodes, episodes, seed
        self._steps: list[tuple[np.ndarray, np.ndarray]] = []
        """For each step of a batch, the numbers of its episodes in order, and a row for each."""
        self._rows, self._has_cost = 0, False

    def add(
        self,
        numbers: range,
        running: np.ndarray,
        observation: Tensor,
        action: Tensor,
        after: dict[str, Tensor],
    ) -> None:
        """One step of the episodes with these `numbers`, of which those `running` count."""
        lanes = np.flatnonzero(running[: max(0, self.kept - numbers.start)])
        if not len(lanes):
            return
        self._has_cost |= keys.COST in after
        parts = [observation, action, *(after.get(key) for key in FIGURES)]
        columns = [
            np.zeros((len(lanes), 1)) if part is None else part.numpy().take(lanes, 0)
            for part in parts
        ]
        rows = np.concatenate([x.reshape(len(lanes), -1) for x in columns], 1, dtype=np.float32)
        self._steps.append(((lanes + numbers.start).astype(np.int32), rows))
        self._rows += len(lanes)
        if self._rows > (most := MOST_NUMBERS // (1 + rows.shape[1])) and self.kept > 1:
            # Well below the limit, so that this is seldom needed.
            self._shrink(most * 3 // 4)

    def _shrink(self, most: int) -> None:
        """Keep as many of the first episodes as have `most` rows between them."""
        lengths = np.bincount(np.concatenate([episodes for episodes, _ in self._steps]))
        self.kept = max(1, int((lengths.cumsum() <= most).sum()))
        self._rows = int(lengths[: self.kept].sum())
        for step, (episodes, rows) in enumerate(self._steps):
            count = episodes.searchsorted(self.kept)
            self._steps[step] = episodes[:count].copy(), rows[:count].copy()
        self._steps = [step for step in self._steps if len(step[0])]

    def action_names(self) -> list[str]:
        if not isinstance(self._actions, Box):
            return [keys.ACTION]
        shape = (self._actions.size,) if self._actions.shape is None else self._actions.shape
        return _numbered(keys.ACTION, shape)

    def observation_names(self) -> list[str]:
        """The user's keys where there are any, made distinct from the other columns."""
        names, taken = [], {*RESERVED, *self.action_names()}
        for entry in self._layout.entries:
            is_named = bool(entry.path) and isinstance(entry.path[0], str)
            stem = entry.name if is_named else ".".join([keys.OBSERVATION, *map(str, entry.path)])
            for name in _numbered(stem, () if is_named and entry.size == 1 else entry.shape):
                while name in taken:
                    name = f"{keys.OBSERVATION}.{name}"
                taken.add(name)
                names.append(name)
        return names

    def frame(self) -> "pd.DataFrame":
        """One row for each decision, by episode and then by time."""
        import pandas as pd

        episode, rows = (np.concatenate(parts) for parts in zip(*self._steps, strict=True))
        order = episode.argsort(kind="stable")
        episode, columns = episode[order].astype(np.int64), rows[order].T
        seen, done, figures = np.split(columns, [self._layout.size, -len(FIGURES)])
        duration, reward, lump, cost = figures.astype(np.float64)
        if not isinstance(self._actions, Box):
            done = done.astype(np.int64) + self._actions.start
        ends = pd.Series(duration).groupby(episode).cumsum()
        return pd.DataFrame(
            {"episode": episode, "time": ends.groupby(episode).shift(fill_value=0.0)}
            | {keys.DURATION: duration}
            | dict(zip(self.observation_names(), self._decoded(seen), strict=True))
            | dict(zip(self.action_names(), done, strict=True))
            | {keys.REWARD: reward, keys.REWARD_RATE: (reward - lump) / duration}
            | ({keys.COST: cost} if self._has_cost else {})
        )

    def _decoded(self, seen: np.ndarray) -> list[np.ndarray]:
        """The columns of the observations, with each one-hot entry as its integer."""
        columns: list[np.ndarray] = []
        for entry in self._layout.entries:
            part, seen = seen[: entry.size], seen[entry.size :]
            columns.extend([part.argmax(0) + entry.start] if entry.choices else part)
        return columns


def _numbered(stem: str, shape: tuple[int, ...]) -> list[str]:
    return ["_".join([stem, *map(str, index)]) for index in np.ndindex(shape)]
