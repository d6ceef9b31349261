"""Importing dm_control on a machine that has no screen."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def optional_screen() -> Iterator[None]:
    """Keep imports from looking for OpenGL, unless there is a screen or the user chose a backend.

    The variable is removed afterwards, because other libraries and child processes read it too.
    """
    hints = ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    if sys.platform != "linux" or any(hint in os.environ for hint in hints):
        yield
        return
    os.environ["MUJOCO_GL"] = "disable"
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
