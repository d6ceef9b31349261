"""How many threads torch uses."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Run torch on `count` threads, and then on as many as before."""
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    _keep_working_memory()
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


@torch.inference_mode(False)
def start_autograd() -> None:
    """Call this before tracing. Autograd starts a thread for each device at its first backward
    pass. Tracing makes a CUDA build without a GPU count eight, whose threads can abort Python."""
    torch.ones((), requires_grad=True).backward()


@cache
def _keep_working_memory() -> None:
    """Once glibc has freed a block this large, it stops returning smaller ones to the system, and
    an update stops faulting its working memory in again at every step."""
    torch.empty(30 << 20, dtype=torch.uint8)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Put off the search for cyclic garbage, which with torch loaded can take 0.1 s."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
