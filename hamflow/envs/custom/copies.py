"""Copies of a user's environment, stepped as Gymnasium steps one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from hamflow.errors import SettingError

Step = tuple[Any, Any, Any, Any, dict[str, Any]]
"""The observation, the reward, `terminated`, `truncated` and `info`."""


class Copies(ABC):
    """Results come one lane at a time, to be read before a shared buffer is written again."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space

    @abstractmethod
    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[Any]:
        """The first observation of a new episode in each of `lanes`."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Iterator[Step]:
        """Take one action in every lane."""

    @abstractmethod
    def dt(self, lane: int) -> Any:
        """The environment's attribute `dt`, or None."""

    @abstractmethod
    def close(self) -> None:
        """Close every copy."""


class GymnasiumCopies(Copies):
    """One environment for each lane."""

    def __init__(self, make_env: Callable[[], Any], count: int) -> None:
        self.envs = [make_env() for _ in range(count)]
        if not isinstance(first := self.envs[0], gymnasium.Env):
            raise SettingError(
                f"make_env returned a {type(first).__name__}. Return one gymnasium.Env, not a"
                " vector of them. For a TorchRL environment, call hamflow.from_torchrl."
            )
        require_distinct([env.unwrapped for env in self.envs])
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self._timers = [_owner_of_dt(env) for env in self.envs]

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[Any]:
        for lane, seed in zip(lanes, seeds, strict=True):
            result = self.envs[lane].reset(seed=seed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise SettingError(
                    f"reset returned a {type(result).__name__}. Return (observation, info)."
                )
            yield result[0]

    def step(self, actions: np.ndarray) -> Iterator[Step]:
        if actions.ndim == 1 and actions.dtype.kind == "f":
            return (env.step(np.asarray(a)) for env, a in zip(self.envs, actions, strict=True))
        return (env.step(action) for env, action in zip(self.envs, actions, strict=True))

    def dt(self, lane: int) -> Any:
        return getattr(self._timers[lane], "dt", None)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def require_distinct(envs: Sequence[object]) -> None:
    """Refuse lanes that would all step one environment."""
    if len(set(map(id, envs))) < len(envs):
        raise SettingError(
            "make_env returned the same environment twice, so lanes and evaluation would step each"
            " other's episodes. Have it build a new one at every call."
        )


def _owner_of_dt(env: gymnasium.Env) -> gymnasium.Env:
    """The outermost wrapper that has a `dt`, or else the environment itself."""
    while isinstance(env, gymnasium.Wrapper) and not hasattr(env, "dt"):
        env = env.env
    return env
