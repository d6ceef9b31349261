"""Stretches of a log that are nearly independent, to hold out and to resample."""

from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from torch import Tensor

from hamflow import keys

if TYPE_CHECKING:
    from hamflow.tables import Log

ENOUGH_EPISODES, PIECES = 12, 48
"""A log with fewer episodes than the first is cut into about the second number of blocks."""


def blocks_of(log: "Log") -> Tensor:
    """The number of each transition's block: its episode, or a piece of a long one."""
    done = torch.from_numpy(log.duration[1:][log.duration[:-1] > 0] == 0)
    episode = done.cumsum(0) - done.long()
    sizes = episode.bincount()
    longest = len(done) / (ENOUGH_EPISODES if len(sizes) >= ENOUGH_EPISODES else PIECES)
    pieces = (sizes / longest).round().long().clamp(min=1).minimum(sizes)
    place = torch.arange(len(done)) - (sizes.cumsum(0) - sizes)[episode]
    return (pieces.cumsum(0) - pieces)[episode] + place * pieces[episode] // sizes[episode]


def is_held_out(blocks: Tensor, share: float) -> Tensor:
    """Marks that share of the blocks, but never the first. No seed enters, so further training on
    the same log holds out the same. Multiples of the golden ratio spread evenly over the log, and
    follow no period that it may have."""
    return ((blocks.double() + 1) * (5**0.5 - 1) / 2 - 0.618) % 1 > 1 - share


def part_of(rows: TensorDictBase, chosen: Tensor) -> TensorDictBase:
    """The `chosen` transitions. Where the next one is left out, the episode is cut."""
    part = rows[chosen]
    done = ("next", keys.DONE)
    return part.set(done, part.get(done) | ~chosen.roll(-1)[chosen, None])


def first_rows(blocks: Tensor) -> Tensor:
    """Where each block begins."""
    return (blocks.diff(prepend=blocks[:1] - 1) != 0).nonzero()[:, 0]
