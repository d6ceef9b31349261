"""Putting off Ctrl-C until a run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def postponed_signals() -> Iterator[list[int]]:
    """Gather SIGINT and SIGTERM in a list, and let them act when the block ends.

    A second one acts at once. A signal that the program handles itself is left to it.
    """
    heard: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each, usual in _USUAL.items() if is_main and signal.getsignal(each) == usual]

    def give_back() -> None:
        for number in taken:
            signal.signal(number, _USUAL[number])

    def hear(number: int, frame: object) -> None:
        heard.append(number)
        give_back()

    for number in taken:
        signal.signal(number, hear)
    try:
        yield heard
    finally:
        give_back()
        if heard:
            signal.raise_signal(heard[0])
