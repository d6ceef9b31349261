"""From a sweep's arguments to its groups of runs, checked before any of them starts."""

import dataclasses
import hashlib
import inspect
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from hamflow.algorithms import ALGORITHMS
from hamflow.envs import TimedEnv
from hamflow.envs.opening import OWN_OPTIONS, TASK_OPTIONS
from hamflow.errors import SettingError, require_count, require_known
from hamflow.training.assembly import is_log, read_settings, train
from hamflow.training.saving import describe

MOST_RUNS = 100_000
LONGEST_NAME = 200
OF_NO_CONSEQUENCE = ("device", "logger", "progress", "probe", "callback", "checkpoint_seconds")
"""What may change when a sweep goes on."""


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only by their seed."""

    arguments: dict[str, Any]
    """Those of `hamflow.train`."""
    varied: tuple[str, ...]
    seeds: tuple[int, ...]

    @property
    def request(self) -> dict[str, Any]:
        """`arguments` as JSON holds them."""
        kept = {k: x for k, x in self.arguments.items() if k not in OF_NO_CONSEQUENCE}
        return json.loads(json.dumps(kept, default=_plain))

    @property
    def task(self) -> str:
        return env if isinstance(env := self.request.get("env"), str) else ""

    @property
    def label(self) -> str:
        pairs = (f"{name}={_word(self.arguments[name])}" for name in self.varied if name != "env")
        return ",".join([self.arguments["algorithm"], *pairs])

    @property
    def folder(self) -> str:
        name = quote(",".join(filter(None, [self.label, self.task])), safe=",=+")
        if len(name) > LONGEST_NAME:
            return f"{name[:LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return name


def groups_of(
    algorithms: str | Sequence[str],
    env: Any,
    seeds: Iterable[int],
    vary: Mapping[str, Sequence[Any]],
    settings: dict[str, Any],
) -> list[Group]:
    """One group for each algorithm and each combination of the values in `vary`."""
    algorithms = [algorithms] if isinstance(algorithms, str) else algorithms
    axes = {"algorithm": algorithms, "seeds": seeds, **dict(sorted(vary.items()))}
    axes = {name: _values(name, values) for name, values in axes.items()}
    require_count("The number of runs", math.prod(map(len, axes.values())), most=MOST_RUNS)
    for seed in (seeds := axes.pop("seeds")):
        require_count("A seed", seed, least=0)
    shared = settings | ({} if env is None else {"env": env})
    if twice := shared.keys() & vary.keys():
        raise SettingError(f"{min(twice)} is both fixed and varied. Pass it once.")
    if config := shared.pop("config", None):
        shared = read_settings(Path(config)) | shared
    groups = [
        Group(
            shared | dict(zip(axes, values, strict=True)), tuple(axes)[1:], tuple(map(int, seeds))
        )
        for values in product(*axes.values())
    ]
    for group in groups:
        _check(group.arguments)
    if len({group.folder.casefold() for group in groups}) < len(groups):
        raise SettingError(
            "Two of the varied values have the same name, so their runs would share a folder. Vary"
            " names, numbers or functions with names of their own."
        )
    return groups


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise SettingError(f"{name} is {values!r}. Pass a list of values.")
    if isinstance(values, range):
        require_count("The number of runs", len(values), least=0, most=MOST_RUNS)
    listed = list(values)
    if not listed or len(set(map(repr, listed))) < len(listed):
        raise SettingError(f"{name} is {listed}. Pass one value or more, each of them once.")
    return listed


def _check(arguments: dict[str, Any]) -> None:
    require_known("algorithm", algorithm := arguments["algorithm"], ALGORITHMS)
    if "seed" in arguments:
        raise SettingError("A sweep sets each run's seed. Pass seeds.")
    if arguments.get("collectors"):
        raise SettingError("A sweep spreads whole runs over its workers. Leave collectors out.")
    if not arguments.keys() & {"env", "log"}:
        raise SettingError("A sweep needs an environment or a log. Pass env, or --env or --log.")
    fields = [field.name for field in dataclasses.fields(ALGORITHMS[algorithm])]
    known = [*fields, *inspect.signature(train).parameters, *TASK_OPTIONS, *OWN_OPTIONS, "preset"]
    if "log" in arguments:
        from hamflow.tables import read_log

        known += ["log", *inspect.signature(read_log).parameters]
    for name in arguments:
        require_known(f"setting of {algorithm}", name, dict.fromkeys(known))
    require_count("threads", arguments.get("threads", 1))


def _word(value: Any) -> str:
    plain = json.loads(json.dumps(value, default=_plain))
    return plain if isinstance(plain, str) else json.dumps(plain, separators=(",", ":"))


def _plain(value: Any) -> Any:
    """What tells `value` from another, as far as that can be written down."""
    if isinstance(value, TimedEnv) or is_log(value):
        return describe(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Path):
        return str(value)
    return getattr(value, "__qualname__", type(value).__qualname__)
