"""Sets of actions: a bounded box, or a number of choices."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from hamflow.errors import SettingError, require_count


@dataclass(frozen=True)
class Box:
    """Real vectors between `low` and `high`, in the user's action units."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...] | None = None
    """The shape in which the user has an action, unless that is a vector."""

    def __post_init__(self) -> None:
        bounds = f"The action bounds are {list(self.low)} to {list(self.high)}"
        if not self.low or len(self.low) != len(self.high):
            raise SettingError(f"{bounds}. Give one low and one high bound for each action.")
        if not all(map(math.isfinite, (*self.low, *self.high))):
            raise SettingError(
                f"{bounds}, but the Hamiltonian is taken over a bounded set. Give finite bounds,"
                " as tight as you know the best actions to lie."
            )
        if any(low >= high for low, high in zip(self.low, self.high, strict=True)):
            raise SettingError(f"{bounds}. Each low bound must be below its high bound.")

    @property
    def size(self) -> int:
        """The number of entries in an action."""
        return len(self.low)

    @property
    def uniform_entropy(self) -> float:
        """The entropy of uniform actions, in nats and in the user's action units."""
        return sum(math.log(high - low) for low, high in zip(self.low, self.high, strict=True))

    def random(self, count: int, generator: Generator | None = None) -> Tensor:
        """`count` uniform actions."""
        share = torch.rand(count, self.size, generator=generator)
        return torch.lerp(share.new_tensor(self.low), share.new_tensor(self.high), share)


@dataclass(frozen=True)
class Choices:
    """The integers from 0 to `size` − 1. The user's numbers for them begin at `start`."""

    size: int
    start: int = 0

    def __post_init__(self) -> None:
        require_count("The number of discrete actions", self.size, most=10_000)

    @property
    def uniform_entropy(self) -> float:
        """The entropy of uniform actions, in nats."""
        return math.log(self.size)

    def random(self, count: int, generator: Generator | None = None) -> Tensor:
        """`count` uniform actions."""
        return torch.randint(self.size, (count,), generator=generator)


ActionSet = Box | Choices
