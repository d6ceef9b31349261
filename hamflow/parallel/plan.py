"""From a sweep's arguments to its groups of runs, checked before any of them starts."""

import dataclasses
import hashlib
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hamflow.algorithms import Algorithm, kind_of
from hamflow.data.logged import is_log
from hamflow.envs.opening import OWN_OPTIONS, TASK_OPTIONS
from hamflow.errors import SettingError, require_count, require_known
from hamflow.parallel.identity import contents, identity, word
from hamflow.training.arguments import read_settings

MOST_RUNS = 100_000
LONGEST_NAME = 200
OF_NO_CONSEQUENCE = ("device", "logger", "progress", "probe", "checkpoint_seconds")
"""What may change when a sweep goes on."""
OF_A_TASK = ("log", *TASK_OPTIONS)


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Runs that differ only by their seed."""

    arguments: dict[str, Any]
    """Those of `hamflow.train`."""
    varied: dict[str, Any]
    seeds: tuple[int, ...]

    @cached_property
    def request(self) -> dict[str, Any]:
        """`arguments` as JSON holds them."""
        return identity({k: x for k, x in self.arguments.items() if k not in OF_NO_CONSEQUENCE})

    @cached_property
    def contents(self) -> dict[str, int]:
        """Checksums of the data behind `request`, which may change under the same names."""
        return {name: contents(name, self.arguments[name]) for name in self.request}

    @cached_property
    def task(self) -> str:
        """What it is trained on. Only scores on one task can be compared."""
        env = [word(self.arguments["env"])] if "env" in self.arguments else []
        return ",".join(env + self._pairs(name for name in self.varied if name in OF_A_TASK))

    @cached_property
    def label(self) -> str:
        own = (name for name in self.varied if name not in ("env", *OF_A_TASK))
        return ",".join([word(self.arguments["algorithm"]), *self._pairs(own)])

    @property
    def folder(self) -> str:
        name = quote(",".join(filter(None, [self.label, self.task])), safe=",=+")
        if len(name) > LONGEST_NAME:
            return f"{name[:LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return name

    def _pairs(self, names: Iterable[str]) -> list[str]:
        return [f"{name}={word(self.varied[name])}" for name in names]


def groups_of(
    algorithms: Algorithm | Sequence[Algorithm],
    env: Any,
    seeds: Iterable[int],
    vary: Mapping[str, Sequence[Any]],
    settings: dict[str, Any],
) -> list[Group]:
    """One group for each algorithm and each combination of the values in `vary`."""
    algorithms = [algorithms] if isinstance(algorithms, str | type) else algorithms
    given = {"algorithm": algorithms, "seeds": seeds, **dict(sorted(vary.items()))}
    axes = {name: _values(name, values) for name, values in given.items()}
    require_count("The number of runs", math.prod(map(len, axes.values())), most=MOST_RUNS)
    for seed in (seeds := axes.pop("seeds")):
        require_count("A seed", seed, least=0)
    shared = settings | ({} if env is None else {"env": env})
    if twice := shared.keys() & vary.keys():
        raise SettingError(f"{min(twice)} is both fixed and varied. Pass it once.")
    if "discount_rate" in vary and ("log" in shared | dict(vary) or is_log(env)):
        raise SettingError(
            "From a log, runs are ranked by their discounted return, which means something else at"
            " each discount_rate. Sweep each rate into a folder of its own."
        )
    groups = []
    for algorithm, *values in product(*axes.values()):
        varied = dict(zip(sorted(vary), values, strict=True))
        arguments = shared | varied | {"algorithm": algorithm}
        if config := arguments.pop("config", None):
            arguments = read_settings(Path(config)) | arguments
        _check(arguments)
        groups.append(Group(arguments, varied, tuple(map(int, seeds))))
    if len({group.folder.casefold() for group in groups}) < len(groups):
        raise SettingError(
            "Two of the varied values have the same name, so their runs would share a folder. Vary"
            " numbers, task names, or functions with names of their own, each of them once."
        )
    return groups


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise SettingError(f"{name} is {values!r}. Pass a list of values.")
    if isinstance(values, range):
        require_count("The number of runs", len(values), least=0, most=MOST_RUNS)
    listed = list(values)
    if not listed or (name == "seeds" and len(set(listed)) < len(listed)):
        raise SettingError(f"{name} is {listed}. Pass one value or more, each of them once.")
    return listed


def _check(arguments: dict[str, Any]) -> None:
    algorithm = arguments["algorithm"]
    if "seed" in arguments:
        raise SettingError("A sweep sets each run's seed. Pass seeds.")
    if arguments.get("collectors"):
        raise SettingError("A sweep spreads whole runs over its workers. Leave collectors out.")
    if not arguments.keys() & {"env", "log"}:
        raise SettingError("A sweep needs an environment or a log. Pass env, or --env or --log.")
    known = _keywords(algorithm, "log" in arguments)
    for name in arguments.keys() - {"algorithm"}:
        require_known(f"setting of {word(algorithm)}", name, known)
    require_count("threads", arguments.get("threads", 1))


def _keywords(algorithm: Algorithm, from_log: bool) -> list[str]:
    """What a sweep may pass on to `hamflow.train`."""
    known = [field.name for field in dataclasses.fields(kind_of(algorithm))]
    known += [
        "env",
        "log",
        "preset",
        "config",
        "networks",
        "start_from",
        "callback",
        *OF_NO_CONSEQUENCE,
    ]
    known += [*TASK_OPTIONS, *OWN_OPTIONS]
    if from_log:
        from hamflow.tables import read_log

        known += inspect.signature(read_log).parameters
    return list(dict.fromkeys(known))
