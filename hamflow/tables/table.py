"""Some columns of a user's table, and errors that point at its cells."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hamflow.errors import SettingError, require_known

Names = str | Sequence[str]
MOST_ROWS = 100_000_000
MOST_BYTES = 2**33


class NoColumnError(SettingError):
    """A table that lacks what was asked for, as a sheet of notes beside the data does."""


@dataclass(frozen=True)
class Table:
    """`frame` has the columns under the names asked for. Its index numbers the source's rows."""

    frame: pd.DataFrame
    origin: str
    empty_rows: int = 0
    decimal: str | None = None
    """The decimal mark of numbers that are still text, where it is known."""
    short_rows: tuple[int, ...] = ()
    """The rows that have fewer cells than the header."""

    def __post_init__(self) -> None:
        require_rows(self.origin, len(self.frame))

    def parts(self, name: str) -> list[str]:
        """The column of that name, or those of the entries of its vectors, or none."""
        return [each for each in self.frame if re.fullmatch(rf"{re.escape(name)}(\[\d+\])?", each)]

    def row(self, position: int) -> str:
        """The index of several files' rows also names the file."""
        index = self.frame.index[position]
        return f"row {index[1]} of {index[0]}" if isinstance(index, tuple) else f"row {index}"

    def cell(self, position: int, column: str) -> str:
        """Where a cell is, and its content."""
        cell = self.frame[column].iloc[position]
        content = "an empty cell" if pd.isna(cell) is True else repr(str(cell)[:60])
        origin = "" if self.frame.index.nlevels > 1 else f"{self.origin}, "
        return f"{origin}{self.row(position)}, column {column!r}: {content}"

    def refuse(self, position: int, column: str, fault: str) -> NoReturn:
        """Raise an error about one cell. `fault` follows its content, and gives the remedy."""
        raise SettingError(f"{self.cell(position, column)} {fault}")

    def refuse_short(self, row: int) -> NoReturn:
        raise SettingError(
            f"{self.origin}, row {row} has fewer cells than the header, so they may have shifted."
            " Give it one for each column."
        )

    def require(self, is_valid: np.ndarray, column: str, fault: str) -> None:
        """Refuse the first cell that is not valid."""
        if not is_valid.all():
            self.refuse(int(is_valid.argmin()), column, fault)

    def filled(self, column: str) -> pd.Series:
        """A column, unless it has an empty cell."""
        cells = self.frame[column]
        self.require(cells.notna().to_numpy(), column, MISSING)
        return cells


MISSING = "is a missing value. Fill it in, or delete the row if it holds units, totals or a note."


def names(role: str, given: Names) -> list[str]:
    """One name or several, as a list."""
    listed: list[Any] = (
        [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)
    )
    if not listed or not all(isinstance(name, str) for name in listed):
        raise SettingError(f"{role} is {given!r}. Pass the name of a column, or a list of names.")
    return listed


def listed(row: Callable[[int], str], positions: np.ndarray) -> str:
    """The first few rows."""
    return ", ".join(map(row, positions[:5])) + " and others" * (len(positions) > 5)


def folded(name: object) -> str:
    """A column's name, without the letter case and the spaces around it."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def position_of(name: str, header: Sequence[object], origin: str) -> int:
    """Where `name` is among the `header`: spelled exactly so, or else in any letter case."""
    exact = [index for index, each in enumerate(header) if str(each).strip() == name]
    found = exact or [index for index, each in enumerate(header) if folded(each) == folded(name)]
    if not found:
        names = (str(each).strip()[:60] for each in header[:100])
        try:
            require_known(f"column of {origin} named", name, filter(None, names))
        except SettingError as error:
            raise NoColumnError(str(error)) from None
    if len(found) != 1:
        raise SettingError(f"{origin} has {len(found)} columns named {name!r}. Rename the others.")
    return found[0]


def require_rows(origin: str, rows: int) -> None:
    if rows > MOST_ROWS:
        raise SettingError(f"{origin} has over {MOST_ROWS:,} rows. Pass a part of it.")
