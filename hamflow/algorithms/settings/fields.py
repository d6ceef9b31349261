"""Types of settings that carry their own checks, and the roles that a setting can have."""

import inspect
import math
from enum import Enum, auto
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from hamflow.errors import SettingError, require_count, require_known, require_positive


class Role(Enum):
    BUILT_IN = auto()
    """The meaning of trained weights depends on it."""
    OF_ONE_RUN = auto()
    """Further training does not take it over."""
    SET_BY_A_LOG = auto()
    NEEDS_AN_ENV = auto()


def between(least: int, most: int = 2**62) -> Any:
    """The check of a whole number."""
    return partial(require_count, least=least, most=most)


def _require_share(name: str, value: float) -> None:
    require_positive(name, value, or_zero=True)
    if value > 1:
        raise SettingError(f"{name} is {value}, but it is a share. Pass a number from 0 to 1.")


def _require_number_or_auto(name: str, value: float | str) -> None:
    if value != "auto" and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise SettingError(f'{name} is {value!r}. Pass zero, a positive number or "auto".')


Count = Annotated[int, between(0)]
BatchSize = Annotated[int, between(1, 10**6)]
Depth = Annotated[int, between(1, 32)]
Positive = Annotated[float, require_positive]
NonNegative = Annotated[float, partial(require_positive, or_zero=True)]
Share = Annotated[float, _require_share]
PositiveShare = Annotated[Share, require_positive]
NumberOrAuto = Annotated[float | Literal["auto"], _require_number_or_auto]


@cache
def hints(kind: type) -> dict[str, Any]:
    """The types of its fields. One that is declared again as a plain number keeps its checks."""
    inherited = {name: hint for base in kind.__bases__ for name, hint in hints(base).items()}
    return {
        name: inherited.get(name, hint) if hint in (int, float) else hint
        for name, hint in get_type_hints(kind, include_extras=True).items()
    }


def parts(hint: Any) -> list[Any]:
    """The plain types, the literal words, the checks and the roles in a type."""
    if get_origin(hint) in (Annotated, Union, Literal):
        return [part for inner in get_args(hint) for part in parts(inner)]
    return [hint]


def check(name: str, value: Any, hint: Any) -> None:
    """Refuse a `value` that its type does not allow."""
    found = parts(hint)
    rules = [part for part in found if isinstance(part, partial) or inspect.isfunction(part)]
    if value is None and NoneType in found:
        return
    for rule in rules:
        rule(name, value)
    if hint in (int, float) and not isinstance(value, int | hint):
        raise SettingError(f"{name} is {value!r}. Pass a {'whole ' * (hint is int)}number.")
    if bool in found and value not in (True, False):
        raise SettingError(f"{name} is {value!r}. Pass True or False.")
    if found and all(isinstance(part, str | Role) for part in found):
        require_known(name, value, (part for part in found if isinstance(part, str)))


def marked(kind: type, role: Role) -> list[str]:
    """The settings that have `role`, in an algorithm or in any class that it is made of."""
    declared = (each for base in kind.__mro__ for each in hints(base).items())
    return list(dict.fromkeys(name for name, hint in declared if role in parts(hint)))
