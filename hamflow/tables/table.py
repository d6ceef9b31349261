"""Some columns of a user's table, and errors that point at its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from hamflow.errors import SettingError, require_known

MOST_ROWS = 100_000_000
MOST_BYTES = 2**33


@dataclass(frozen=True)
class Table:
    """`frame` has the columns under the names asked for. Its index numbers the source's rows."""

    frame: pd.DataFrame
    origin: str
    empty_rows: int = 0
    decimal: str | None = None
    """The decimal mark of numbers that are still text, where it is known."""

    def __post_init__(self) -> None:
        require_rows(self.origin, len(self.frame))
        if len(self.frame) < 2:
            raise SettingError(
                f"{self.origin} has {len(self.frame)} rows of data. Pass a table with at least two."
            )

    def row(self, position: int) -> str:
        return f"row {self.frame.index[position]}"

    def refuse(self, position: int, column: str, fault: str) -> NoReturn:
        """Raise an error about one cell. `fault` follows its content, and gives the remedy."""
        cell = self.frame[column].iloc[position]
        content = "an empty cell" if pd.isna(cell) is True else repr(str(cell)[:60])
        raise SettingError(
            f"{self.origin}, {self.row(position)}, column {column!r}: {content} {fault}"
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


def folded(name: object) -> str:
    """A column's name, without the letter case and the spaces around it."""
    return str(name).strip().casefold()


def position_of(name: str, header: Sequence[object], origin: str) -> int:
    """Where `name` is among the `header`: spelled exactly so, or else in any letter case."""
    exact = [index for index, each in enumerate(header) if str(each).strip() == name]
    found = exact or [index for index, each in enumerate(header) if folded(each) == folded(name)]
    if not found:
        names = (str(each).strip()[:60] for each in header[:100])
        require_known(f"column of {origin} named", name, filter(None, names))
    if len(found) != 1:
        raise SettingError(f"{origin} has {len(found)} columns named {name!r}. Rename the others.")
    return found[0]


def require_rows(origin: str, rows: int) -> None:
    if rows > MOST_ROWS:
        raise SettingError(f"{origin} has over {MOST_ROWS:,} rows. Pass a part of it.")
