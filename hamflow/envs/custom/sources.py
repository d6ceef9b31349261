"""Finding out how copies can be had of what a user passed, if at all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from torchrl.envs import EnvBase

from hamflow.envs.custom.instance import Instance, make_first
from hamflow.envs.custom.torchrl_copies import TorchRLCopies
from hamflow.envs.custom.vector_copies import duplicate, gymnasium_copies, no_second_batch
from hamflow.errors import SettingError
from hamflow.plumbing import seeds


def is_object(given: object) -> bool:
    """Whether it is an environment, and not a class or a function that makes one."""
    return hasattr(given, "step") and not isinstance(given, type)


def kind_of(env: object) -> Any:
    """The kind of copies that steps an environment such as `env`."""
    return TorchRLCopies if isinstance(env, EnvBase) else gymnasium_copies


@seeds.seeded(0, "copies")
def source_of(
    kind: Any, given: Any, first: Any = None, lanes: int | None = None, processes: int = 0
) -> Callable[[], Any]:
    """The function that makes copies of the environment, or an `Instance` if it has none.

    `first` is an open result of `given`. It is kept or closed.
    """
    if is_object(given):
        if processes:
            raise SettingError(
                f"The {type(given).__name__} is in this process, so others cannot step it. Leave"
                " processes out, or pass its class or a function that builds a new one."
            )
        return _of_object(given, lanes)
    if not callable(given):
        raise SettingError(
            f"make_env is a {type(given).__name__}. Pass an environment, its class, or a function"
            " that builds one."
        )
    if processes:
        if hasattr(first, "close"):
            first.close()
        return given
    first = make_first(given) if first is None else first
    if not isinstance(first, gymnasium.Env | VectorEnv | EnvBase):
        # Opening it says what it should have been.
        kind(lambda: first, 1)
    return Instance(first, given) if lanes == 1 else _of_function(given, first)


def _of_object(env: Any, lanes: int | None) -> Callable[[], Any]:
    return partial(duplicate, env) if isinstance(env, VectorEnv) and lanes != 1 else Instance(env)


def _of_function(make_env: Callable[[], Any], first: Any) -> Callable[[], Any]:
    try:
        second = make_env()
    except Exception as error:
        if not isinstance(first, VectorEnv):
            return Instance(first, make_env)
        first.close()
        raise no_second_batch(first, error) from error
    if getattr(second, "unwrapped", second) is getattr(first, "unwrapped", first):
        return _of_object(first, None)
    second.close()
    first.close()
    return make_env
