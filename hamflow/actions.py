"""Sets of actions: a bounded box, or a number of choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.action_forms import Form, Part
from hamflow.errors import SettingError, require_count

MOST_COMBINATIONS = 64
"""Discrete entries with up to this many combinations are searched as one `Choices`."""
MOST_SCORES = 16
"""In a `Box`, an entry with 3 to this many unordered choices has a score for each."""
LARGEST_INTEGER = 100_000
"""Float32 columns tell integers apart well up to here."""


@dataclass(frozen=True)
class Box:
    """Real vectors between `low` and `high`, in the user's action units."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...] | None = None
    """The shape in which the user has an action, unless that is a vector."""
    form: Form | None = None
    """What the columns stand for, unless each is an entry of the user's one array of floats."""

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
    def is_continuous(self) -> bool:
        """False if any part of the user's action is discrete, and only decoded from the box."""
        return self.form is None or self.form.is_continuous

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
    form: Form | None = None
    """If the user's action is more than one integer, the parts whose combinations these number."""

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


def action_set(parts: Sequence[Part], unordered: Sequence[bool]) -> ActionSet:
    """What a learner sees of these parts. For `unordered` ones, near integers are not alike."""
    for part in parts:
        _require_bounds(part)
    widths = [
        tuple(int(low < high) for low, high in zip(part.low, part.high, strict=True))
        for part in parts
    ]
    form = Form(tuple(parts), tuple(widths))
    if not (free := list(form.free_entries())):
        raise SettingError(
            "Every entry of the action is fixed, so there is nothing to choose. Give at least one a"
            " low bound below its high bound."
        )
    is_discrete = all(part.is_discrete for part, *_ in free)
    if is_discrete and math.prod(form.counts) <= MOST_COMBINATIONS:
        return Choices(math.prod(form.counts), form=form)
    for index, (part, is_unordered) in enumerate(zip(parts, unordered, strict=True)):
        if is_unordered:
            counts = (int(high - low) + 1 for low, high in zip(part.low, part.high, strict=True))
            widths[index] = tuple(n if 2 < n <= MOST_SCORES else int(n > 1) for n in counts)
    form = Form(tuple(parts), tuple(widths))
    bounds = []
    for part, low, high, columns in form.free_entries():
        if len(columns) > 1:
            bounds += [(-1.0, 1.0)] * len(columns)
        else:
            bounds.append((0.0, high - low + 1.0) if part.is_discrete else (low, high))
    lows, highs = zip(*bounds, strict=True)
    return Box(lows, highs, form=form)


def box_between(low: tuple[float, ...], high: tuple[float, ...]) -> ActionSet:
    """Real vectors, of which the learner does not see the entries whose two bounds are equal."""
    if len(low) != len(high) or not np.equal(low, high).any():
        return Box(low, high)
    return action_set([Part((), (len(low),), "float32", low, high)], [False])


def in_user_form(actions: ActionSet, rows: Tensor) -> Any:
    """The learner's rows as the user has actions: a tensor, or dictionaries and tuples of them."""
    if (form := actions.form) is not None:
        return form.decode(rows if isinstance(actions, Box) else form.digits(rows))
    if isinstance(actions, Box):
        return rows if actions.shape is None else rows.reshape(-1, *actions.shape)
    return rows + actions.start if actions.start else rows


def _require_bounds(part: Part) -> None:
    bounds = f"The bounds of the {part.name} are {list(part.low)} to {list(part.high)}"
    if not part.low:
        raise SettingError(f"The {part.name} has no entries. Leave it out of the action space.")
    if not np.isfinite([part.low, part.high]).all():
        raise SettingError(
            f"{bounds}, but the Hamiltonian is taken over a bounded set. Give finite bounds, as"
            " tight as you know the best actions to lie."
        )
    if np.greater(part.low, part.high).any():
        raise SettingError(f"{bounds}. Give no low bound above its high bound.")
    if part.is_discrete and np.abs([part.low, part.high]).max() > LARGEST_INTEGER:
        raise SettingError(
            f"{bounds}, too large to tell its integers apart. Keep them within"
            f" ±{LARGEST_INTEGER:,}, or use a Box of floats."
        )
