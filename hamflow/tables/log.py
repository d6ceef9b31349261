"""A timestamped log of observations, actions and rewards."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from hamflow.tables.times import some_positive


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Rows in order of episode and time. A row's action and reward hold until the next row."""

    observation_columns: tuple[np.ndarray, ...]
    action_columns: tuple[np.ndarray, ...]
    reward: np.ndarray
    """`[rows]`, a rate or an amount as `options["reward_is"]` says."""
    duration: np.ndarray
    """`[rows]`: the time to the next row, or 0 at the last row of an episode."""
    terminated: np.ndarray
    """`[rows]`: whether the process ended for good there."""
    options: dict[str, Any]
    """The arguments of `read_log`, with the file's path under "log"."""
    in_seconds: bool
    gaps: int
    """How many episodes begin after a gap."""
    longest_gap: float
    empty_rows: int

    def observation(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Those of `rows`, as float32 `[rows, columns]`."""
        return _side_by_side(self.observation_columns, rows)

    def action(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Those of `rows`, as float32 `[rows, columns]`."""
        return _side_by_side(self.action_columns, rows)

    @property
    def rows(self) -> int:
        return len(self.duration)

    @cached_property
    def transitions(self) -> int:
        """The rows that another follows in their episode."""
        return int(np.count_nonzero(self.duration))

    @property
    def episodes(self) -> int:
        return self.rows - self.transitions

    @cached_property
    def checksum(self) -> int:
        total = 0
        columns = (*self.observation_columns, *self.action_columns, self.reward)
        for part in chain(
            (x.astype(np.float32) for x in columns), (self.duration, self.terminated)
        ):
            total = zlib.crc32(np.ascontiguousarray(part).data, total)
        return total

    def __repr__(self) -> str:
        shortest = self.duration.min(initial=math.inf, where=self.duration > 0)
        median = np.median(some_positive(self.duration))
        unit = " s" if self.in_seconds else ""
        lines = [
            f"{self.rows:,} rows in {self.episodes:,} episode(s) give {self.transitions:,}"
            " transitions. The last row of an episode only shows where it ended.",
            f"Durations run from {shortest:.4g} to {self.duration.max():.4g}{unit}, with a median"
            f" of {median:.4g} and a mean of {self.duration.sum() / self.transitions:.4g}.",
        ]
        if self.gaps:
            lines.append(
                f"{self.gaps:,} gap(s) of over {self.longest_gap:.4g}{unit} end an episode."
            )
        if self.empty_rows:
            lines.append(f"{self.empty_rows:,} empty row(s) were skipped.")
        return "\n".join(lines)


def _side_by_side(columns: tuple[np.ndarray, ...], rows: np.ndarray | slice) -> np.ndarray:
    return np.stack([column[rows].astype(np.float32) for column in columns], 1)
