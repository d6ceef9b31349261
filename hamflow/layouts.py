"""How a user's observation, an array or a dictionary of them, becomes one vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np

from hamflow import keys


@dataclass(frozen=True)
class Entry:
    """One array of an observation."""

    path: tuple[str | int, ...]
    """The keys that lead to it. An observation that is a single array has none."""
    shape: tuple[int, ...]
    choices: int = 0
    """If not 0, it is one of this many integers from `start`, and networks see it one-hot."""
    start: int = 0

    @cached_property
    def size(self) -> int:
        """The number of its columns in the vector."""
        return self.choices or math.prod(self.shape)

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or keys.OBSERVATION

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclass(frozen=True)
class Layout:
    """The arrays of an observation, in the order of the vector's columns."""

    entries: tuple[Entry, ...]

    @classmethod
    def vector(cls, size: int) -> Self:
        return cls((Entry((), (size,)),))

    @cached_property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    def join(self, parts: Sequence[Any], library: ModuleType = np) -> Any:
        """Vectors `[rows, size]` from each entry's rows, as float32 arrays of NumPy or torch."""
        columns = []
        for entry, part in zip(self.entries, parts, strict=True):
            if entry.choices:
                is_chosen = part.reshape(-1, 1) == entry.start + library.arange(entry.choices)
                part = library.asarray(is_chosen, dtype=library.float32)
            columns.append(part.reshape(-1, entry.size))
        return library.concat(columns, -1) if len(columns) > 1 else columns[0]
