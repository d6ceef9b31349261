"""The command that sweeps. Its flags are those of `train`, each with one value or several."""

import ast
from contextlib import suppress
from typing import Any

import hamflow
from hamflow.cli.commands import own_networks
from hamflow.errors import SettingError

LISTS = ("time", "observation", "action", "assets", "action_low", "action_high")
"""The options whose one value is a list."""
NAMES = (*LISTS[:4], "env", "log", "prices", "config", "reward", "episode", "terminated")
"""The options whose values are text, however they look."""


def sweep(settings: list[str], networks: str | None, **flags: Any) -> None:
    """Train over seeds and settings, and rank them. Run it again to go on with a sweep."""
    from hamflow.report import ranking

    given = _grouped(settings)
    vary = {name: values for name, values in given.items() if len(values) > 1}
    fixed = {name: values[0] for name, values in given.items() if name not in vary}
    if networks is not None:
        fixed["networks"] = own_networks(networks)
    print(ranking.table(hamflow.sweep(vary=vary, **flags, **fixed)))
    print(f"See {ranking.TABLE} and {ranking.PLOT} in {flags['out']}")


def _grouped(arguments: list[str]) -> dict[str, list[Any]]:
    """The values after each flag."""
    words: dict[str, list[str]] = {}
    for argument in arguments:
        if argument.startswith("--"):
            flag, _, value = argument[2:].partition("=")
            values = words.setdefault(flag.replace("-", "_"), [])
            values += [value] * bool(value)
        elif words:
            values.append(argument)
        else:
            raise SettingError(f"{argument} follows no setting. Name the algorithms first.")
    given: dict[str, list[Any]] = {}
    for name, values in words.items():
        typed = values if name in NAMES else [_value(word) for word in values]
        if not values:
            given[name.removeprefix("no_")] = [not name.startswith("no_")]
        else:
            given[name] = [typed] if name in LISTS else typed
    return given


def _value(word: str) -> Any:
    with suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(word.capitalize()), int | float | None):
            return value
    return word
