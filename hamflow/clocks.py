"""Clocks: how long each action is held, in the user's time unit.

A clock is any function of a count and a `torch.Generator` that returns that many durations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from hamflow.errors import SettingError, require_positive

Clock = Callable[[int, Generator], Tensor]


@dataclass(frozen=True)
class Regular:
    """Every hold lasts `duration`."""

    duration: float

    def __post_init__(self) -> None:
        require_positive("The clock's duration", self.duration)

    def __call__(self, count: int, generator: Generator) -> Tensor:
        return torch.full((count,), self.duration, dtype=torch.float64)


@dataclass(frozen=True)
class Uniform:
    """Holds are uniform between `shortest` and `longest`."""

    shortest: float
    longest: float

    def __post_init__(self) -> None:
        require_positive("The clock's shortest duration", self.shortest)
        require_positive("The clock's longest duration", self.longest)
        if self.longest < self.shortest:
            raise SettingError(
                f"The clock's longest duration, {self.longest}, is below its shortest,"
                f" {self.shortest}. Give the shortest first."
            )

    def __call__(self, count: int, generator: Generator) -> Tensor:
        share = torch.rand(count, generator=generator, dtype=torch.float64)
        return self.shortest + (self.longest - self.shortest) * share


@dataclass(frozen=True)
class TwoTailed(Uniform):
    """Holds are `shortest` or `longest` with the given shares, and otherwise uniform between."""

    shortest_share: float = 0.891
    longest_share: float = 0.099

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("shortest_share", self.shortest_share, or_zero=True)
        require_positive("longest_share", self.longest_share, or_zero=True)
        if self.shortest_share + self.longest_share > 1 + 1e-12:
            raise SettingError(
                f"The shares {self.shortest_share} and {self.longest_share} add up to more than"
                " 1. Give them as fractions of all holds."
            )

    def __call__(self, count: int, generator: Generator) -> Tensor:
        durations = super().__call__(count, generator)
        tail = torch.rand(count, generator=generator, dtype=torch.float64)
        durations.masked_fill_(tail < self.shortest_share, self.shortest)
        return durations.masked_fill_(tail >= 1 - self.longest_share, self.longest)


def draw(clock: Clock, count: int, generator: Generator) -> Tensor:
    """`count` checked float64 durations from any clock."""
    if type(clock) is Regular:
        # It was checked when it was made.
        return clock(count, generator)
    try:
        durations = torch.as_tensor(clock(count, generator), dtype=torch.float64)
    except TypeError as error:
        raise SettingError(
            f"The clock failed ({error}). Pass hamflow.clocks.Regular(duration), another clock from"
            " hamflow.clocks, or a function of (count, generator) that returns durations."
        ) from error
    if durations.shape not in ((count,), (count, 1)):
        raise SettingError(
            f"Asked for {count} durations, the clock returned shape {list(durations.shape)}."
            " Return one duration for each lane."
        )
    for extreme in map(float, durations.aminmax()):
        if not 0 < extreme < math.inf:
            raise SettingError(
                f"The clock gave a duration of {extreme}, but a duration must be positive and"
                " finite. Give the clock a lower bound above zero."
            )
    return durations.reshape(count)


def mean_duration(clock: Clock) -> float:
    """The mean hold of any clock, from a fixed sample."""
    return draw(clock, 16_384, Generator().manual_seed(0)).mean().item()
