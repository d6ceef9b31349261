"""The errors that hamflow raises on purpose. Each message gives the cause and the remedy."""

import difflib
import math
from collections.abc import Iterable
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType


class HamflowError(Exception):
    """Base of every error that the command line reports without a traceback."""


class SettingError(HamflowError, ValueError):
    """A setting or an input that hamflow cannot work with."""


class RunFolderError(HamflowError, OSError):
    """A run folder that is missing, damaged or already in use."""


class DivergenceError(HamflowError, RuntimeError):
    """Learned values or simulated states that left every plausible range."""


class WorkerError(HamflowError, RuntimeError):
    """An environment that failed in another process."""


def require_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    """Refuse anything but a finite number above zero."""
    if isinstance(value, Real) and math.isfinite(value):
        number = float(value)
        if number > 0 or (or_zero and number == 0):
            return
    wanted = "zero or positive" if or_zero else "positive"
    raise SettingError(f"{name} is {value!r}, but it must be {wanted}. Pass a finite number.")


def require_count(name: str, value: object, *, least: int = 1, most: int = 2**62) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise SettingError(f"{name} is {value!r}. Pass a whole number, {least} or more.")
    if int(value) > most:
        raise SettingError(f"{name} is {value:,}, above the limit. Pass {most:,} or less.")


def require_known(kind: str, name: object, known: Iterable[str]) -> None:
    """Refuse a name that is not one of `known`, and suggest the nearest."""
    names = list(known)
    if name not in names:
        nearest = difflib.get_close_matches(str(name), names, n=1)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise SettingError(
            f"There is no {kind} {name!r}. {hint}Choose from: {', '.join(names) or 'none'}."
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """A module that comes with one of hamflow's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SettingError(
            f"This needs {module} ({error}). Install hamflow[{extra}]: in a clone,"
            f" pip install '.[{extra}]'"
        ) from error
