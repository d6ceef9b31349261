"""How a user's action, of several arrays or with discrete or fixed entries, is coded in a row."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hamflow import keys

SCORE = 0.8
"""Scores lie in [−1, 1]. A given choice is coded with this one, and its rivals with minus that."""


@dataclass(frozen=True)
class Part:
    """One array of an action. Its bounds are flat and inclusive, and equal for a fixed entry."""

    path: tuple[str | int, ...]
    """What leads to it: names in dictionaries, and positions in tuples."""
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def name(self) -> str:
        return ".".join(map(str, (keys.ACTION, *self.path)))

    @cached_property
    def is_discrete(self) -> bool:
        return np.dtype(self.dtype).kind != "f"


@dataclass(frozen=True)
class Form:
    """The parts of an action, and the columns of a row that stand for each of their entries.

    A fixed entry has no column, and a continuous one has one. A discrete entry has one, whose whole
    part counts up from the low bound, or else a score for each choice, of which the highest wins.
    """

    parts: tuple[Part, ...]
    widths: tuple[tuple[int, ...], ...]
    """For each part, the number of columns of each entry."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        parts = (
            Part(**{name: x if name == "dtype" else tuple(x) for name, x in part.items()})  # type: ignore[arg-type]
            for part in saved["parts"]
        )
        return cls(tuple(parts), tuple(map(tuple, saved["widths"])))

    @cached_property
    def is_continuous(self) -> bool:
        return not any(part.is_discrete for part in self.parts)

    @cached_property
    def columns(self) -> tuple[tuple[range, ...], ...]:
        """For each part, the columns of each entry."""
        starts = accumulate((width for part in self.widths for width in part), initial=0)
        return tuple(
            tuple(range(start, start + width) for width, start in zip(part, starts, strict=False))
            for part in self.widths
        )

    def free_entries(self) -> Iterator[tuple[Part, float, float, range]]:
        """The part, the two bounds and the columns of each entry that is not fixed."""
        for part, columns in zip(self.parts, self.columns, strict=True):
            for low, high, own in zip(part.low, part.high, columns, strict=True):
                if own:
                    yield part, low, high, own

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """How many choices each free entry of an all-discrete action has."""
        return tuple(int(high - low) + 1 for _, low, high, _ in self.free_entries())

    def digits(self, choices: Tensor) -> Tensor:
        """The rows for the numbers of combinations, among which the last entry changes fastest."""
        strides = [math.prod(self.counts[index + 1 :]) for index in range(len(self.counts))]
        return choices[:, None] // choices.new_tensor(strides) % choices.new_tensor(self.counts)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `digits`."""
        return np.ravel_multi_index(tuple(rows.astype(np.int64).T), self.counts).astype(np.int64)

    def decode(self, rows: Tensor) -> Any:
        """Actions in the user's form and within its bounds, with the rows as the first axis."""
        arrays = []
        for part, widths, table in zip(self.parts, self.widths, self._tables, strict=True):
            read = rows[:, torch.tensor(table, device=rows.device)]
            values = read[..., 0].to(torch.float64 if part.dtype == "float64" else torch.float32)
            low, high = values.new_tensor(part.low), values.new_tensor(part.high)
            if part.is_discrete:
                values = values.floor()
                if max(widths) > 1:
                    is_scored = values.new_tensor(widths) > 1
                    values = torch.where(is_scored, read.argmax(-1).float(), values)
                values = low + values
            # This also puts each fixed entry in place of the column that was read for it.
            values = values.clamp(low, high).to(getattr(torch, part.dtype))
            arrays.append(values.reshape(-1, *part.shape))
        return self.nested(arrays)

    def encode(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Float32 rows from each part's `[rows, entries]`. Fixed entries are not looked at."""
        rows = np.empty((len(arrays[0]), sum(map(sum, self.widths))), np.float32)
        for part, columns, array in zip(self.parts, self.columns, arrays, strict=True):
            for low, own, values in zip(part.low, columns, array.T[..., None], strict=True):
                if len(own) > 1:
                    rows[:, own] = np.where(values - low == np.arange(len(own)), SCORE, -SCORE)
                elif own:
                    rows[:, own] = values - low + 0.5 if part.is_discrete else values
        return rows

    def nested(self, leaves: Sequence[Any]) -> Any:
        """One thing for each part, put in the user's dictionaries and tuples."""
        return _nested([(part.path, x) for part, x in zip(self.parts, leaves, strict=True)])

    @cached_property
    def _tables(self) -> list[list[list[int]]]:
        """`columns` as one rectangle for each part. Entries are padded with their first."""
        return [
            [[*own, *[own.start if own else 0] * (max(1, *widths) - len(own))] for own in columns]
            for widths, columns in zip(self.widths, self.columns, strict=True)
        ]


def map_parts(function: Callable[[Any], Any], action: Any) -> Any:
    """An action in the user's form, with `function` applied to each of its arrays."""
    if isinstance(action, dict):
        return {key: map_parts(function, part) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(map_parts(function, part) for part in action)
    return function(action)


def list_parts(action: Any) -> list[Any]:
    """The arrays of an action in the user's form, in order."""
    found: list[Any] = []
    map_parts(found.append, action)
    return found


def _nested(leaves: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not leaves[0][0]:
        return leaves[0][1]
    groups: dict[str | int, list[Any]] = {}
    for path, leaf in leaves:
        groups.setdefault(path[0], []).append((path[1:], leaf))
    branches = {key: _nested(group) for key, group in groups.items()}
    return tuple(branches.values()) if 0 in branches else branches
