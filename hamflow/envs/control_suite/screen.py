"""Importing dm_control, and finding OpenGL, on a machine that may have no screen."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SCREENS = ("DISPLAY", "WAYLAND_DISPLAY")
_OFF = ("", "disable", "disabled", "off", "false", "0")


@contextmanager
def optional_screen() -> Iterator[None]:
    """Keep imports from looking for OpenGL, unless there is a screen or the user chose a backend.

    The variable is removed afterwards, because other libraries and child processes read it too.
    """
    hints = ("MUJOCO_GL", *_SCREENS)
    if sys.platform != "linux" or any(hint in os.environ for hint in hints):
        yield
        return
    os.environ["MUJOCO_GL"] = "disable"
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]


def backends() -> list[str]:
    """The values of `MUJOCO_GL` to draw with, best first. A backend that the user chose is kept."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen not in _OFF:
        return [chosen]
    if sys.platform != "linux":
        return ["cgl", "glfw"] if sys.platform == "darwin" else ["glfw"]
    windowed = ["glfw"] if any(screen in os.environ for screen in _SCREENS) else []
    return [*windowed, "egl", "osmesa"]
