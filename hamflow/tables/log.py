"""A timestamped log of observations, actions and rewards."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from hamflow.tables.logs import variety
from hamflow.tables.logs.episodes import Cuts
from hamflow.tables.logs.screening import Column
from hamflow.tables.times import some_positive

_ENDS = {
    "state": 'A terminated row shows where the process ended (terminated_by="state").',
    "action": 'A terminated row\'s own action ended the process (terminated_by="action").',
}
_FATES = {"drop": "left out", "keep": "kept as asked"}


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
    cuts: Cuts
    empty_rows: int
    columns: tuple[Column, ...]
    """What the source's columns hold, outliers included."""
    action_names: tuple[str, ...]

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

    @property
    def gaps(self) -> int:
        """How many episodes begin after a gap."""
        return self.cuts.gaps

    @property
    def longest_gap(self) -> float:
        return self.cuts.longest_gap

    @property
    def faults(self) -> int:
        """How many cells are rare outliers or jumps."""
        return sum(x.count for column in self.columns for x in column.suspects if not x.recur)

    @cached_property
    def action_variation(self) -> np.ndarray:
        """`[actions]`: the standard deviation of each, given the observation."""
        among = np.flatnonzero(self.duration)
        rows = variety.spread_over(among, variety.MOST_ASKED)
        left = variety.surprises(self.observation_columns, self.action_columns, among, rows)
        # A row far from all others is fitted badly, however steady the controller is.
        size = np.abs(left)
        return np.sqrt(np.mean(np.minimum(size, np.quantile(size, 0.99, axis=0)) ** 2, 0))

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
        cuts, choice = self.cuts, self.options["outliers"]
        if cuts.gaps:
            share = cuts.gap_time / (cuts.gap_time + self.duration.sum())
            lines.append(
                f"{cuts.gaps:,} gap(s) of over {cuts.longest_gap:.4g}{unit} end an episode, after"
                f" {cuts.gap_rows}. They drop {cuts.gap_time:.4g}{unit}: {share:.1%} of the time"
                f" and {cuts.gap_reward:.1%} of the reward."
            )
        if self.terminated.any():
            lines.append(_ENDS[cuts.terminated_by])
        counts = {
            "empty row(s) were skipped": self.empty_rows,
            "row(s) were merged with the next, which has the same time": cuts.merged,
            "hold(s) were left out for an outlier, a silent sensor or a value not yet recorded": (
                cuts.unknown
            ),
        }
        lines += [f"{count:,} {what}." for what, count in counts.items() if count]
        for column in self.columns:
            if column.empty:
                is_amount = self.options["reward_is"] == "amount"
                meaning = (
                    "0" if is_amount and column.name == self.options["reward"] else "unchanged"
                )
                lines.append(
                    f"{column.name!r} has {column.empty:,} empty cell(s), read as {meaning}."
                )
            for each in column.suspects:
                fate = "kept since they recur" if each.recur else _FATES[choice]
                lines.append(
                    f"{column.name!r} has {each.count:,} {each.kind}(s), {fate}: {each.rows}."
                )
        return "\n".join(lines)

    def report(self) -> str:
        """What `print(log)` gives, with each column's range and how much the actions vary."""
        width = max(len(column.name) for column in self.columns)
        lines = [repr(self), "", f"{'':{width}} {'least':>15} {'most':>15}"]
        lines += [f"{x.name:{width}} {x.least:15.9g} {x.most:15.9g}" for x in self.columns]
        lines.append("")
        if self.transitions <= variety.NEIGHBOURS:
            return "\n".join([*lines, "There are too few rows to tell how much the actions vary."])
        for name, values, varies in zip(
            self.action_names, self.action_columns, self.action_variation, strict=True
        ):
            share = varies / ((float(values.max()) - float(values.min())) / 2 or math.inf)
            lines.append(
                f"Given the observation, {name!r} varies by {varies:.3g}: {share:.1%} of half its"
                " range." + " That is too little to show a better action." * bool(share < 0.03)
            )
        return "\n".join(lines)


def _side_by_side(columns: tuple[np.ndarray, ...], rows: np.ndarray | slice) -> np.ndarray:
    return np.stack([column[rows].astype(np.float32) for column in columns], 1)
