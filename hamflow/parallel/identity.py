"""Telling one argument of a run from another, as far as JSON can hold the difference."""

import dataclasses
import hashlib
import inspect
import json
import sys
import zlib
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch

from hamflow import keys
from hamflow.envs import TimedEnv
from hamflow.envs.custom.factory import registered
from hamflow.envs.custom.instance import Instance
from hamflow.envs.custom.simulator import OwnSimulator
from hamflow.envs.opening import named_object
from hamflow.runs.environments import describe, describe_log
from hamflow.training.arguments import is_log


def identity(value: Any) -> Any:
    """`value` as plain data, which is the same in another process."""
    return json.loads(json.dumps(value, default=_plain))


def word(value: Any) -> str:
    """A short name for `value`."""
    if isinstance(value, TimedEnv):
        simulator = value.simulator
        own = word(simulator.recipe.make_env) if isinstance(simulator, OwnSimulator) else "sde"
        return value.origin.name or own
    if is_log(value):
        return str(value.options["log"] or value.checksum)
    if isinstance(value, partial):
        named = (f"{name}={word(each)}" for name, each in value.keywords.items())
        return "+".join([word(value.func), *map(word, value.args), *named])
    if isinstance(plain := getattr(value, "__name__", None) or identity(value), str):
        return plain
    return json.dumps(plain, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if isinstance(value, TimedEnv):
        return describe(value) | {"system": _system(value)}
    if is_log(value):
        # The checksum shows what these did, and sweeps that were begun without them lack them.
        plain = describe_log(value)
        for name in ("outliers", "terminated_by"):
            plain["options"].pop(name, None)
        return plain
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Path):
        return str(value)
    if getattr(value, "__name__", None) == "<lambda>":
        # With no name to go by, it is known by the names and the constants in it.
        constants = [c for c in value.__code__.co_consts if isinstance(c, str | int | float)]
        return [*value.__code__.co_names, *constants]
    return getattr(value, "__qualname__", type(value).__qualname__)


def _system(env: TimedEnv) -> Any:
    if env.origin.name:
        return None
    if isinstance(env.simulator, OwnSimulator):
        actions = dataclasses.asdict(env.actions)
        if env.actions.form is None:
            # Sweeps that were begun before actions had forms must still be recognised.
            del actions["form"]
        return [env.simulator.recipe.given, env.layout.size, actions]
    # Equations are known by a few steps from a fixed seed.
    lanes = env.spawn(4, seed=0)
    lanes.reset()
    steps = [lanes.advance(lanes.actions.random(4, lanes.generator)) for _ in range(3)]
    sums = (sum(step[key].abs().sum() for step in steps) for key in (keys.OBSERVATION, keys.REWARD))
    return [env.simulator.episode_duration, *(f"{each:.4g}" for each in sums)]


def contents(name: str, value: Any) -> int:
    """A checksum of the data behind an argument: a file's bytes, or the values that code reads."""
    if name == "log" and isinstance(value, list | tuple):
        return zlib.crc32(repr([contents(name, each) for each in value]).encode())
    if name in ("log", "prices") and isinstance(value, str | Path):
        with suppress(OSError), Path(value).expanduser().open("rb") as file:
            return zlib.crc32(hashlib.file_digest(file, "sha256").digest())
    if is_log(value) or name == "callback":
        # The request has the first one's checksum, and the second only watches.
        return 0
    if name == "env" and isinstance(value, str):
        value = named_object(value) if ":" in value else partial(registered, value)
    return zlib.crc32(repr(list(_data(value, {}))).encode())


def _data(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """The numbers and the words that can be reached from `value`."""
    if isinstance(value, str | int | float | Path | None):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        for part in _parts(value):
            yield from _data(part, seen)


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, TimedEnv):
        simulator: Any = value.simulator
        return [getattr(simulator, name, None) for name in ("recipe", "problem")] + [value.clock]
    if isinstance(value, Instance):
        # An object's attributes change as it is stepped, so it is known by its class.
        return [value.make_env or type(value.env)]
    if isinstance(value, partial):
        spec = value.func is registered and gymnasium.registry.get(value.args[0])
        return [spec] if spec else [value.func, value.args, value.keywords]
    if inspect.isfunction(value):
        names = sorted(_names(value.__code__))
        reads = list(inspect.getclosurevars(value).nonlocals.values())
        known = value.__globals__ if _is_users(value) else {}
        reads += [known[name] for name in names if name in known]
        return [*(_used(each, names) for each in reads), value.__defaults__, value.__kwdefaults__]
    if inspect.isroutine(value) or isinstance(value, property):
        return [getattr(value, name, None) for name in ("__self__", "__func__", "fget")]
    if isinstance(value, type):
        members = (each for base in value.__mro__ if _is_users(base) for each in vars(base).items())
        return [x for name, x in members if name in ("__init__", "__call__") or name[:2] != "__"]
    if isinstance(value, Mapping | list | tuple):
        return value.items() if isinstance(value, Mapping) else value
    if isinstance(value, torch.nn.Module):
        return [value.state_dict()]
    if hasattr(type(value), "__array__"):
        array = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
        return array.tolist() if array.dtype == object else [zlib.crc32(array.tobytes())]
    is_record = dataclasses.is_dataclass(value) or isinstance(value, Namespace | SimpleNamespace)
    return (
        [type(value), getattr(value, "__dict__", None)]
        if is_record or _is_users(type(value))
        else []
    )


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that a function names, with those of the functions in it."""
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _used(value: Any, names: list[str]) -> Any:
    """Of a user's module or their parsed flags, only what a function with these `names` reads."""
    if isinstance(value, Namespace) or (inspect.ismodule(value) and _is_users(value)):
        return [vars(value)[name] for name in names if name in vars(value)]
    return value


def _is_users(code: Any) -> bool:
    """Whether it is defined outside hamflow, Python and the installed packages."""
    module = code.__name__ if inspect.ismodule(code) else str(getattr(code, "__module__", "sys"))
    if module.partition(".")[0] in {"hamflow", *sys.stdlib_module_names} - {"__main__"}:
        return False
    return "-packages" not in str(getattr(sys.modules.get(module), "__file__", ""))
