"""Wrappers that would mislead training: those that normalise, and those that hide time."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from torchrl.envs import EnvBase

from hamflow.errors import SettingError

USUAL = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers of a Gymnasium environment from the outside in, and then itself."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def owner_of_dt(env: Any) -> Any:
    """The outermost wrapper that has a `dt`, or else the environment itself."""
    return next((each for each in layers(env) if hasattr(each, "dt")), env)


def require_fixed_units(env: Any) -> None:
    for layer in layers(env):
        if getattr(layer, "update_running_mean", False):
            raise SettingError(
                f"Each copy of {type(layer).__name__} would have statistics of its own, which"
                " change as it runs and are not saved with the agent. Leave it out, since hamflow"
                " normalises by itself, or set its update_running_mean to False."
            )


class Stopwatch:
    """Sees the steps that an environment takes beneath its wrappers, during one step of theirs.

    Wrappers reach into what they wrap, so nothing can be put in between. Instead the `method` of
    `inner` is shadowed for the length of a call.
    """

    def __init__(self, outer: Any, inner: Any, method: str = "step") -> None:
        self._outer, self._inner, self._method = outer, inner, method
        self._told: list[float | None] = []

    @property
    def may_skip(self) -> bool:
        """Whether there is a wrapper besides those that `gymnasium.make` adds."""
        return any(type(each) not in USUAL for each in list(layers(self._outer))[:-1])

    def around(self, step: Callable[[Any], Any], action: Any) -> Any:
        """The result of `step(action)`."""
        own, inner_step = vars(self._inner), getattr(self._inner, self._method)
        shadowed, self._told = own.get(self._method), []

        def noted(*arguments: Any, **options: Any) -> Any:
            result = inner_step(*arguments, **options)
            self._told.append(_first_number(_reported_dt(result)))
            return result

        own[self._method] = noted
        try:
            return step(action)
        finally:
            del own[self._method]
            if shadowed is not None:
                own[self._method] = shadowed

    def require(self, duration: float, *, is_told: bool, is_given: bool = False) -> None:
        """Refuse a `duration` of the last step that overlooks what happened inside it.

        It `is_told` if the step reported it, and `is_given` if the user passed `dt`.
        """
        told = self._told
        # TorchRL drops `info` unasked. A user who drops it and passes dt= means that.
        is_meant = is_told or (is_given and not isinstance(self._outer, EnvBase))
        if len(told) == 1 and (told[0] is None or is_meant):
            return
        usual = _first_number(getattr(self._inner, "dt", None))
        parts = [part for each in told if (part := usual if each is None else each)]
        if not parts or math.isclose(duration, total := sum(parts), rel_tol=1e-4):
            return
        name = " around ".join(type(each).__name__ for each in layers(self._outer))
        if len(parts) > 1 and math.isclose(duration, parts[-1], rel_tol=1e-4):
            raise SettingError(
                f"A step of {name} took {len(parts)} steps inside it, which lasted {total:.6g}, but"
                f" its duration is {duration:.6g}, that of one. Leave out what skips frames, or"
                ' have it report the total as info["dt"]. Where no step reports one, dt= will do.'
                " A sum of rewards is an amount only if each of them is."
            )
        if not is_meant and told[-1] is not None:
            raise SettingError(
                f'The environment inside {name} reported info["dt"] = {total:.6g}, which was'
                " dropped on the way out. Pass the"
                " Gymnasium environment itself to hamflow.from_gymnasium, or hand that entry on."
            )


def _reported_dt(result: Any) -> Any:
    """In the result of a step of Gymnasium's or of TorchRL's."""
    if isinstance(result, tuple):
        return result[-1].get("dt") if isinstance(result[-1], dict) else None
    return result.get("dt", result.get("duration", None)) if isinstance(result, Mapping) else None


def _first_number(value: Any) -> float | None:
    """That of the first environment, where there is a batch."""
    if value is not None:
        with suppress(TypeError, ValueError, IndexError, RuntimeError):
            return float(np.asarray(value).flat[0])
    return None
