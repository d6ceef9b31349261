"""Numbers from a table's cells."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from hamflow.tables.table import MISSING, Table

_OTHER_MARK = {".": ",", ",": "."}
_NOTHING = ("", ".", "nan", "na", "n/a", "#n/a", "null", "none")
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}


def numbers(table: Table, column: str, *, or_missing: bool = False) -> np.ndarray:
    """A column as numbers. With `or_missing`, an empty cell is NaN."""
    cells = table.frame[column]
    if not is_numeric_dtype(cells):
        cells = _from_text(table, column)
    is_plain = isinstance(cells.dtype, np.dtype) or not cells.hasnans
    values = cells.to_numpy() if is_plain else cells.to_numpy(float, na_value=np.nan)
    # Two passes that copy nothing. Networks compute in float32.
    if not -1e30 < values.min() <= values.max() < 1e30:
        table.require(~np.isnan(values) | or_missing, column, MISSING)
        table.require(~(np.abs(values) >= 1e30), column, "is infinite or over 1e30. Correct it.")
    return values


def all_finite(columns: Iterable[np.ndarray]) -> np.ndarray:
    """`[rows]`: whether every column has a finite number there."""
    return reduce(np.logical_and, map(np.isfinite, columns))


def decimal_mark(cells: pd.Series) -> str | None:
    """The mark that more of the texts can only be read with, if they tell."""
    text = _tidy(cells).str.removesuffix("%").str.rstrip()
    point, comma = (int(_is_number(text, mark).sum()) for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def may_be_thousands(cells: pd.Series) -> pd.Series:
    """The texts that are one number with a decimal point, and another with thousands points."""
    return cells[_tidy(cells).str.fullmatch(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")]


def is_mostly_numbers(cells: pd.Series) -> bool:
    text = _tidy(cells.dropna().head(100))
    return bool(len(text)) and (_is_number(text, ".") | _is_number(text, ",")).mean() > 0.5


def _from_text(table: Table, column: str) -> pd.Series:
    cells = table.frame[column]
    # Where only some parts of a file were read as numbers, those are kept as they are.
    is_read = (
        cells.map(lambda cell: isinstance(cell, int | float)) if cells.dtype == object else False
    )
    text = _tidy(cells.mask(is_read, "0") if cells.dtype == object else cells)
    if text.str.fullmatch(r"\d{16,19}").all() and cells.dtype != object:
        # A float would round them.
        return text.astype(np.uint64)
    is_percent = text.str.endswith("%")
    text = text.str.removesuffix("%").str.rstrip()
    mark = table.decimal or decimal_mark(text)
    if mark is None:
        is_clear = ~(text.str.contains(",", regex=False) & _is_number(text, "."))
        fault = 'may have a decimal comma or a thousands comma. Pass decimal="," or decimal=".".'
        table.require(is_clear.to_numpy(), column, fault)
        mark = "."
    is_missing = text.isin(_NOTHING)
    fault = (
        f"is not a number with the decimal mark {mark!r}. Correct it, or delete the row if it holds"
        " units, totals or a note."
    )
    table.require((_is_number(text, mark) | is_missing).to_numpy(), column, fault)
    plain = text.str.replace(f"[{_OTHER_MARK[mark]} ']", "", regex=True).str.replace(mark, ".")
    values = plain.mask(is_missing).astype(float)
    values = values.mask(is_read, cells).astype(float) if cells.dtype == object else values
    if is_percent.any():
        fault = "has no % sign, but others in its column do. Write them all in one way."
        table.require((is_percent | ~(values.abs() > 1)).to_numpy(), column, fault)
    return values.mask(is_percent, values / 100)


def _tidy(cells: pd.Series) -> pd.Series:
    text = cells.astype(str).fillna("").str.normalize("NFKC").str.strip().str.lower()
    text = text.str.replace("−", "-").str.replace(r"^(-?)[$€£¥] ?| ?[$€£¥]$", r"\1", regex=True)
    # Accountants put a negative number in brackets, or its sign last.
    text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)
    return text.replace(_FLAGS)


def _is_number(text: pd.Series, mark: str) -> pd.Series:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]} '][0-9]{{3}})+"
    return text.str.fullmatch(rf"[+-]?(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?")
