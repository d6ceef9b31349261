"""The command that sweeps. Its flags are those of `train`, each with one value or several."""

import ast
import dataclasses
from collections.abc import Container
from contextlib import suppress
from typing import Any

import hamflow
from hamflow.cli.commands import own_networks
from hamflow.errors import SettingError, require_known

LISTS = ("time", "observation", "action", "assets", "action_low", "action_high")
"""The options whose one value is a list."""
NAMES = (*LISTS[:4], "env", "log", "prices", "config", "reward", "episode", "terminated")
"""The options whose values are text, however they look."""


def split(arguments: list[str], own: Container[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The words that are the command's `own`, and those after each other flag."""
    ours: list[str] = []
    settings: dict[str, list[str]] = {}
    words = ours
    for argument in arguments:
        flag, _, value = argument.partition("=")
        if flag.startswith("--") and flag not in own:
            words = settings.setdefault(flag[2:].replace("-", "_"), [])
            words += [value] * bool(value)
        else:
            words = ours if flag in own else words
            words.append(argument)
    return ours, settings


def sweep(settings: dict[str, list[str]], networks: str | None, **flags: Any) -> None:
    """Train over seeds and settings, and rank them. Run it again to go on with a sweep."""
    from hamflow.report import ranking
    from hamflow.training.plan import keywords

    known = keywords(algorithm := flags["algorithms"][0], "log" in settings)
    fields = dataclasses.fields(hamflow.algorithms.ALGORITHMS[algorithm])
    switches = ["day_first", *(each.name for each in fields if each.type in (bool, bool | None))]
    for name in settings:
        require_known(f"setting of {algorithm}", name.removeprefix("no_"), known)
    given = dict(_typed(name, words, switches) for name, words in settings.items())
    vary = {name: values for name, values in given.items() if len(values) > 1}
    fixed = {name: values[0] for name, values in given.items() if name not in vary}
    if networks is not None:
        fixed["networks"] = own_networks(networks)
    print(ranking.table(hamflow.sweep(vary=vary, **flags, **fixed)))
    print(f"See {ranking.TABLE} and {ranking.PLOT} in {flags['out']}")


def _typed(name: str, words: list[str], switches: Container[str]) -> tuple[str, list[Any]]:
    """The keyword that a flag stands for, and its values."""
    if not words:
        if (switch := name.removeprefix("no_")) not in switches:
            raise SettingError(f"--{name.replace('_', '-')} has no value. Pass one or more.")
        return switch, [switch == name]
    values = words if name in NAMES else [_value(word) for word in words]
    return name, [values] if name in LISTS else values


def _value(word: str) -> Any:
    with suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(word.capitalize()), int | float | None):
            return value
    return word
