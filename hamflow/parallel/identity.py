"""Telling one argument of a run from another, as far as JSON can hold the difference."""

import dataclasses
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hamflow import keys
from hamflow.envs import TimedEnv
from hamflow.envs.custom.simulator import OwnSimulator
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
        return describe_log(value)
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
        return [env.simulator.recipe.make_env, env.layout.size, dataclasses.asdict(env.actions)]
    # Equations are known by a few steps from a fixed seed.
    lanes = env.spawn(4, seed=0)
    lanes.reset()
    steps = [lanes.advance(lanes.actions.random(4, lanes.generator)) for _ in range(3)]
    sums = (sum(step[key].abs().sum() for step in steps) for key in (keys.OBSERVATION, keys.REWARD))
    return [env.simulator.episode_duration, *(f"{each:.4g}" for each in sums)]
