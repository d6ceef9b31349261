"""A reward that is computed from columns, by a function or by a formula."""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hamflow.errors import SettingError

FUNCTIONS = ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh", "minimum", "maximum", "where")
LONGEST_FORMULA = 1_000
_ARITHMETIC = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Load, ast.USub, ast.UAdd),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.BitAnd, ast.BitOr),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


@dataclass(frozen=True)
class Computed:
    """A function of a dictionary of columns, and the columns that it reads."""

    function: Callable[[Mapping[str, Any]], Any]
    columns: tuple[str, ...]

    def __call__(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        rows = len(next(iter(columns.values())))
        given = {name: pd.Series(x) if x.ndim == 1 else x for name, x in columns.items()}
        try:
            with np.errstate(all="ignore"):
                return np.array(np.broadcast_to(np.asarray(self.function(given), float), rows))
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            NotImplementedError,
            TypeError,
            ValueError,
        ) as error:
            raise SettingError(
                f"The reward cannot be computed ({type(error).__name__}: {error}). It takes whole"
                ' columns, as in columns["level"], and gives one number for each row.'
            ) from error


def of_function(function: Callable[[Mapping[str, Any]], Any]) -> Computed:
    """It is tried on stand-ins first, so that only the columns that it asks for are read."""

    class StandIns(dict[str, pd.Series]):
        def __missing__(self, name: str) -> pd.Series:
            return self.setdefault(name, pd.Series(np.linspace(1, 2, 8)))

    asked = StandIns()
    # A fault of its own comes again with the real columns.
    with suppress(Exception), np.errstate(all="ignore"):
        function(asked)
    return Computed(function, tuple(name for name in asked if isinstance(name, str)))


def of_formula(text: str) -> Computed | None:
    """None unless `text` is arithmetic on columns. A name with spaces stands between backticks.

    It may come from a file, so all that reaches numexpr is operators, `FUNCTIONS` and stand-ins.
    """
    if len(text) > LONGEST_FORMULA:
        return None
    quoted = re.findall(r"`([^`]*)`", text)
    plain = re.sub(r"`([^`]*)`", lambda name: f" _quoted_{quoted.index(name[1])} ", text)
    spelled = {f"_quoted_{place}": name for place, name in enumerate(quoted)}
    columns: dict[str, str] = {}
    try:
        tree = ast.parse(plain.strip(), mode="eval")
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        for node in ast.walk(tree):
            if node in called:
                if not isinstance(node, ast.Name) or node.id not in FUNCTIONS:
                    return None
            elif isinstance(node, ast.Name):
                node.id = columns.setdefault(spelled.get(node.id, node.id), f"c{len(columns)}")
            elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                # A power of whole numbers could take for ever.
                node.value = float(node.value)
            elif not isinstance(node, (ast.Call, *_ARITHMETIC)):
                return None
        formula = ast.unparse(tree)
    except SyntaxError, ValueError, OverflowError, RecursionError:
        return None

    def function(given: Mapping[str, Any]) -> np.ndarray:
        import numexpr

        return numexpr.evaluate(formula, {x: given[name] for name, x in columns.items()}, {})

    return Computed(function, tuple(columns)) if columns else None
