"""Copies of a user's environment, stepped as Gymnasium steps one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from hamflow.envs.custom.results import Rows
from hamflow.envs.custom.wrappers import Stopwatch, owner_of_dt, require_fixed_units
from hamflow.errors import SettingError

Step = tuple[Any, Any, Any, Any, dict[str, Any]]
"""The observation, the reward, `terminated`, `truncated` and `info`."""
type Column = Sequence[Any] | np.ndarray
"""One value for each lane."""


class Copies(ABC):
    """Results come one environment at a time, to be read before a shared buffer is rewritten."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    """Those of one lane."""
    width = 1
    """The lanes that one environment steps together."""
    stopwatch: Stopwatch | None = None
    """On the first lane, if it has wrappers."""

    @abstractmethod
    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[tuple[Rows, Any]]:
        """The first observation of a new episode in each of `lanes`."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Iterator[tuple[Rows, Step]]:
        """Take one action in every lane."""

    @abstractmethod
    def dt(self) -> Column:
        """For each lane, the environment's attribute `dt`, or None."""

    @abstractmethod
    def close(self) -> None:
        """Close every copy."""


class GymnasiumCopies(Copies):
    """One environment for each lane. `first` is one that has been made already."""

    def __init__(self, make_env: Callable[[], Any], count: int, first: Any = None) -> None:
        first = make_env() if first is None else first
        require_gymnasium(first)
        require_fixed_units(first)
        self.envs: list[gymnasium.Env] = [first, *(make_env() for _ in range(count - 1))]
        require_distinct([env.unwrapped for env in self.envs])
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self._timers = [owner_of_dt(env) for env in self.envs]
        self._steps: list[Callable[[Any], Any]] = [env.step for env in self.envs]
        if (watch := Stopwatch(first, first.unwrapped)).may_skip:
            self.stopwatch, self._steps[0] = watch, partial(watch.around, first.step)

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[tuple[Rows, Any]]:
        for lane, seed in zip(lanes, seeds, strict=True):
            yield lane, first_observation(self.envs[lane].reset, seed=seed)

    def step(self, actions: np.ndarray) -> Iterator[tuple[Rows, Step]]:
        are_scalars = actions.ndim == 1 and actions.dtype.kind == "f"
        for lane, (step, action) in enumerate(zip(self._steps, actions, strict=True)):
            yield lane, checked_step(step(np.asarray(action) if are_scalars else action))

    def dt(self) -> Sequence[Any]:
        return [getattr(timer, "dt", None) for timer in self._timers]

    def close(self) -> None:
        for env in self.envs:
            env.close()


def first_observation(reset: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        result = reset(*arguments, **options)
    except TypeError as error:
        if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
            raise
        raise SettingError(
            f"{error}, but Gymnasium passes one. Define reset(self, *, seed=None, options=None),"
            " and begin it with super().reset(seed=seed)."
        ) from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise SettingError(f"reset returned a {type(result).__name__}. Return (observation, info).")
    return result[0]


def checked_step(step: Any) -> Step:
    if len(step) != 5 or not isinstance(step[4], dict):
        raise SettingError(
            f"step returned {len(step)} values, the last a {type(step[-1]).__name__}. Return"
            " (observation, reward, terminated, truncated, info), with info a dictionary."
        )
    return step


def require_gymnasium(env: object) -> None:
    if isinstance(env, gymnasium.Env):
        return
    name = type(env).__name__
    if any(base.__module__.partition(".")[0] == "gym" for base in type(env).__mro__):
        raise SettingError(
            f"{name} is built on the old gym package. Derive it from gymnasium.Env, with its"
            " spaces, a reset(seed=, options=) that returns (observation, info) and a step that"
            " returns five values. Or wrap it in shimmy's GymV21CompatibilityV0 or its V26."
        )
    raise SettingError(
        f"The environment is a {name}. Derive it from gymnasium.Env or gymnasium.vector.VectorEnv."
        " For a TorchRL environment, call hamflow.from_torchrl."
    )


def require_distinct(envs: Sequence[object]) -> None:
    """Refuse lanes that would all step one environment."""
    if len(set(map(id, envs))) < len(envs):
        raise SettingError(
            "make_env returned the same environment twice, so lanes and evaluation would step each"
            " other's episodes. Have it build a new one at every call."
        )
