"""An environment from whatever names one: a task, `module:function`, or the function itself."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from torchrl.envs import EnvBase

from hamflow.envs.catalogue import make
from hamflow.envs.custom.factory import copies_of, registered, wrap
from hamflow.envs.custom.instance import make_first
from hamflow.envs.custom.sources import is_object, kind_of
from hamflow.envs.timed import TimedEnv
from hamflow.errors import SettingError, require_known

type EnvLike = EnvBase | gymnasium.Env | gymnasium.vector.VectorEnv | str | Callable[[], Any]
TASK_OPTIONS = (
    *("episode_duration", "states", "horizon", "step", "noise", "noise_kind"),
    *("prices", "train_share", "cost", "limit", "most_trade", "signal", "market_seed", "assets"),
    *("time", "time_unit", "day_first", "date_format", "timezone", "decimal", "encoding"),
    "outliers",
)
OWN_OPTIONS = ("episode_duration", "horizon", "reward_is", "dt", "processes")
"""The arguments of `make` and of `from_gymnasium` that `hamflow.train` passes on."""


def open_env(env: EnvLike, usual: dict[str, Any] | None = None, **options: Any) -> TimedEnv:
    """`env` as a hamflow environment. `usual` are options for one that still has to be wrapped.

    With `reward_is`, a plain name is a Gymnasium id.
    """
    if isinstance(env, str):
        if ":" in env:
            env = named_object(env)
        elif usual or "reward_is" in options:
            env = partial(registered, env)
        else:
            return make(env, **options)
    is_foreign = is_object(env) and not isinstance(env, EnvBase)
    is_function = callable(env) and not is_object(env)
    made: Any = make_first(env) if is_function and callable(env) else env
    if is_foreign or (is_function and not isinstance(made, TimedEnv)):
        for option in options:
            require_known("option of your own environment", option, [*OWN_OPTIONS, "lanes"])
        # Where a saved run stepped its copies says nothing about an object.
        usual = (usual or {}) | ({} if is_function else {"processes": 0})
        return wrap(kind_of(made), env, made, **usual | options)
    env = made
    if options and isinstance(env, EnvBase):
        raise SettingError(
            f"The environment is already made, so it cannot take {', '.join(options)}. Pass that"
            " where you make it."
        )
    return as_timed(env)


def named_object(name: str) -> Any:
    """What `module:function` names. The module is a name or a path from the working folder."""
    module, _, function = name.rpartition(":")
    path = Path(module.removesuffix(".py"))
    if (home := str(path.parent.resolve())) not in sys.path:
        sys.path.insert(0, home)
    try:
        return getattr(importlib.import_module(path.name), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingError(
            f"Cannot load {name} ({error}). Name a module that Python can import from this folder,"
            " and a function in it, as module:function."
        ) from error


def as_timed(env: object) -> TimedEnv:
    """A hamflow environment as it is, or one for any TorchRL environment with a duration."""
    if isinstance(env, EnvBase) and not isinstance(env, TimedEnv):
        return copies_of(env)
    require_env(env)
    assert isinstance(env, TimedEnv)
    return env


def require_env(env: object) -> None:
    """Refuse anything but a hamflow environment."""
    if not isinstance(env, TimedEnv):
        raise SettingError(
            f"The environment is a {type(env).__name__}. Pass the result of hamflow.make(name),"
            " from_sde(...), from_gymnasium(make_env, reward_is=...) or from_torchrl(...)."
        )
