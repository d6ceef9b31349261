"""The fields of an algorithm as flags."""

import argparse
import ast
import dataclasses
import inspect
import textwrap
from contextlib import suppress
from itertools import pairwise
from typing import Any

from hamflow.errors import require_known


def value_of(word: str) -> Any:
    """A number, a switch or None if it spells one. The settings check their own values."""
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    return {"true": True, "false": False, "none": None}.get(word.lower(), word)


def parse_settings(
    kind: type, words: list[str], others: list[str], *, several: bool = False
) -> dict[str, Any]:
    """The settings that `words` give. With `several`, each is a list of values."""
    parser = settings_parser(kind, several=several)
    given, rest = parser.parse_known_args(words)
    if rest:
        flags = (f"--{field.name.replace('_', '-')}" for field in dataclasses.fields(kind))
        require_known("flag", rest[0].partition("=")[0], dict.fromkeys([*flags, *others]))
    return {name: [True] if value == [] else value for name, value in vars(given).items()}


def settings_parser(
    kind: type, shown: dict[str, Any] | None = None, *, several: bool = False
) -> argparse.ArgumentParser:
    """With `shown`, the defaults that differ from the algorithm's, it has help as well."""
    from hamflow.algorithms.settings.fields import hints, parts
    from hamflow.algorithms.settings.networks import NetworkOptions
    from hamflow.algorithms.settings.plant import PlantOptions
    from hamflow.algorithms.settings.run import RunOptions

    hidden = argparse.SUPPRESS
    parser = argparse.ArgumentParser(
        "hamflow", hidden, add_help=False, allow_abbrev=False, argument_default=hidden
    )
    titles = {RunOptions: "the run", NetworkOptions: "the networks", PlantOptions: "the plant"}
    titles |= {kind: "the algorithm"}
    groups = {owner: parser.add_argument_group(title) for owner, title in titles.items()}
    texts = {} if shown is None else _descriptions(kind)
    for field in dataclasses.fields(kind):
        name, is_switch = field.name, bool in parts(hints(kind)[field.name])
        add = next(group for owner, group in groups.items() if name in hints(owner)).add_argument
        default = (shown or {}).get(name, field.default)
        text = texts.get(name, "") + f" (default: {default})" * (default is not dataclasses.MISSING)
        counts: dict[str, Any] = {"nargs": "+"} if several else {}
        if is_switch:
            counts = {"nargs": "*"} if several else {"nargs": "?", "const": True}
            off = [False] if several else False
            add(
                f"--no-{name.replace('_', '-')}",
                f"--no_{name}",
                dest=name,
                action="store_const",
                const=off,
                help=hidden,
            )
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        add(*flags, type=value_of, metavar="X", help=text.replace("%", "%%"), **counts)
    return parser


def _descriptions(kind: type) -> dict[str, str]:
    """The string below each field, which Python does not keep."""
    found = {}
    for base in reversed(kind.__mro__):
        with suppress(OSError, TypeError):
            source = ast.parse(textwrap.dedent(inspect.getsource(base)))
            for field, text in pairwise(source.body[0].body):  # type: ignore[attr-defined]
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[ast.unparse(field.target)] = ast.literal_eval(text.value)
    return found
