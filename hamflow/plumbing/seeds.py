"""Separate random streams from one seed."""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from hamflow.errors import SettingError

LONGEST_WAIT = 5.0
"""The seconds for which another thread may be about to finish, as when it loads an agent."""
_locks: dict[int, threading.RLock] = {}
"""One for each process, because a fork may be made while another thread holds it."""


def stream(seed: int, purpose: str) -> int:
    """The seed of the stream for `purpose`, independent of every other seed and purpose."""
    sequence = np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode()))
    return int(sequence.generate_state(1)[0])


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Draw torch's global random numbers from a stream, then give the caller's state back."""
    with forked():
        for generator in generators():
            generator.manual_seed(stream(seed, purpose))
        yield


@contextmanager
def forked() -> Iterator[None]:
    """Afterwards, put torch's global generators back as they were."""
    with exclusively():
        states = {generator: generator.get_state() for generator in generators()}
        try:
            yield
        finally:
            for generator, state in states.items():
                generator.set_state(state)


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch, which a user's code may draw from."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """`seed_globals`, and afterwards put them back as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    with forked():
        try:
            seed_globals(seed)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@contextmanager
def exclusively() -> Iterator[None]:
    """Keep other threads from torch's global generators, which all of them share."""
    lock = _locks.setdefault(os.getpid(), threading.RLock())
    if not lock.acquire(timeout=LONGEST_WAIT):
        raise SettingError(
            "Another thread is training, and this would change the random numbers that it draws."
            " Wait for it, or use processes, as hamflow.sweep does."
        )
    try:
        yield
    finally:
        lock.release()


def generators() -> list[torch.Generator]:
    """The processor's global generator, and the current GPU's once that is in use."""
    if not torch.cuda.is_initialized():
        return [torch.default_generator]
    return [torch.default_generator, torch.cuda.default_generators[torch.cuda.current_device()]]
