"""CSV as people save it: with any separator, a title above the header, and empty rows."""

import csv
import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from hamflow.errors import SettingError
from hamflow.tables.numbers import decimal_mark
from hamflow.tables.table import Table, folded, position_of, require_rows

SEPARATORS = ",;\t| "
HEADER_LINES, SAMPLE_LINES = 100, 1_000
LONGEST_LINE = 2**17
CELLS_AT_ONCE = 2**21


def read_delimited(
    path: Path,
    likely: Sequence[str],
    choose: Callable[[list[str]], Sequence[str]],
    decimal: str | None,
    encoding: str,
) -> Table:
    """The chosen columns, indexed by their line in the file, as a spreadsheet numbers its rows."""
    try:
        with path.open(encoding=encoding) as file:
            lines = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), SAMPLE_LINES))
        if not any(map(str.strip, lines)):
            raise SettingError(f"{path} is empty. Pass a table with a header and rows of data.")
        line, separator = _header(lines[:HEADER_LINES], likely)
        header, *sample = (_cells(each, separator) for each in lines[line:])
        places = {name: position_of(name, header, str(path)) for name in choose(header)}
        cells = [row[place] for row in sample for place in places.values() if place < len(row)]
        decimal = decimal or decimal_mark(pd.Series(cells, dtype=str))
        with path.open(encoding=encoding) as file, warnings.catch_warnings(action="ignore"):
            for _ in range(line + 1):
                file.readline()
            chunks = pd.read_csv(
                file,
                sep=separator,
                # One more, which catches a row that a stray separator has shifted.
                names=range(len(header) + 1),
                index_col=False,
                decimal=decimal or ".",
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                chunksize=max(1_000, CELLS_AT_ONCE // len(header)),
            )
            parts, rows = [], 0
            for chunk in chunks:
                require_rows(str(path), rows := rows + len(chunk))
                chunk.index += line + 2
                parts.append(_filled_rows(chunk, places, path))
    except (UnicodeError, LookupError) as error:
        raise SettingError(
            f"Cannot read {path} as {encoding.removesuffix('-sig')} text ({error}). Save it as CSV"
            ' in UTF-8, or pass its encoding, such as encoding="cp1252" or "utf-16".'
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise SettingError(
            f"Cannot read {path} ({str(error).strip()}, counting from the header). Give each row"
            " the header's columns, and quote cells that hold the separator."
        ) from error
    frame = pd.concat(parts) if parts else pd.DataFrame()
    return Table(frame, str(path), rows - len(frame), decimal)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _header(lines: list[str], likely: Sequence[str]) -> tuple[int, str]:
    """The first line and the separator that give the most `likely` names, and the most cells."""
    wanted = set(map(folded, likely))

    def likeness(choice: tuple[int, str]) -> tuple[bool, int, int]:
        cells = list(map(folded, _cells(lines[choice[0]], choice[1])))
        width = max((place for place, cell in enumerate(cells) if cell), default=0)
        found = len(wanted.intersection(cells))
        # Any sentence splits at its spaces.
        if choice[1] == " " and found < len(wanted):
            return False, 0, 0
        return width > 0, found, width

    return max(((line, mark) for line in range(len(lines)) for mark in SEPARATORS), key=likeness)


def _filled_rows(chunk: pd.DataFrame, places: dict[str, int], path: Path) -> pd.DataFrame:
    if (extra := chunk.iloc[:, -1].first_valid_index()) is not None:
        raise SettingError(
            f"{path}, row {extra} has more cells than the header. Quote cells that hold the"
            " separator, such as numbers with a comma."
        )
    if chunk[next(iter(places.values()))].hasnans:
        chunk = chunk.dropna(how="all")
    return pd.DataFrame({name: chunk[place] for name, place in places.items()}, copy=False)
