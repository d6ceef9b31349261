"""How many threads torch uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Run torch on `count` threads, and then on as many as before."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    # Once glibc has freed a block this large, it stops returning smaller ones to the system, and
    # an update stops faulting its working memory in again at every step.
    torch.empty(30 << 20, dtype=torch.uint8)
    try:
        yield
    finally:
        torch.set_num_threads(before)
