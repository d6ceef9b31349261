"""Separate random streams from one seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def stream(seed: int, purpose: str) -> int:
    """The seed of the stream for `purpose`, independent of every other seed and purpose."""
    sequence = np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode()))
    return int(sequence.generate_state(1)[0])


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Draw torch's global random numbers from a stream, then give the caller's state back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream(seed, purpose))
        yield
