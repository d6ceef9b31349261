"""Putting off Ctrl-C until a run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_heard: list[int] = []


def is_pending() -> bool:
    """Whether a signal is being put off."""
    return bool(_heard)


@contextmanager
def postponed_signals() -> Iterator[list[int]]:
    """Gather SIGINT and SIGTERM in a list, and let them act when the block ends.

    A second one acts at once. A signal that the program handles itself is left to it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each, usual in _USUAL.items() if is_main and signal.getsignal(each) == usual]

    def give_back() -> None:
        for number in taken:
            signal.signal(number, _USUAL[number])

    def hear(number: int, frame: object) -> None:
        _heard.append(number)
        give_back()

    for number in taken:
        signal.signal(number, hear)
    try:
        yield _heard
    finally:
        give_back()
        if _heard and taken:
            signal.raise_signal(_heard.pop())
