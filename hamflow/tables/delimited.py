"""CSV as people save it: with any separator, a title above the header, and empty rows."""

import csv
import gzip
import warnings
from collections.abc import Callable, Container, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from hamflow.errors import SettingError
from hamflow.tables.numbers import decimal_mark, may_be_thousands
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
        with _opened(path, encoding) as file:
            lines = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), SAMPLE_LINES))
        if not any(map(str.strip, lines)):
            raise SettingError(f"{path} is empty. Pass a table with a header and rows of data.")
        line, separator = _header(lines[:HEADER_LINES], likely)
        header, *sample = (_cells(each, separator) for each in lines[line:])
        if [row[:1] for row in sample[:2]] in ([["Ticker"], ["Date"]], [["Ticker"], ["Datetime"]]):
            # Yahoo's prices have three header rows.
            header = ["Date", *map(" ".join, zip(header[1:], sample[0][1:], strict=False))]
            line, sample = line + 2, sample[2:]
        places = {name: position_of(name, header, str(path)) for name in choose(header)}
        decimal = decimal or _decimal(sample, places, separator, path)
        with _opened(path, encoding) as file, warnings.catch_warnings(action="ignore"):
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
            parts, rows, doubtful = [], 0, list[int]()
            for chunk in chunks:
                require_rows(str(path), rows := rows + len(chunk))
                chunk.index += line + 2
                filled = _filled_rows(chunk, places, separator, path)
                parts.append(pd.DataFrame({k: filled[v] for k, v in places.items()}, copy=False))
                # A note may be left off the end of a row. Where a number is, all may have shifted.
                last = filled[max(place for place, name in enumerate(header) if name)]
                if last.name not in places.values() and last.dtype == float and last.notna().any():
                    doubtful.extend(last.index[last.isna()])
        if doubtful:
            _require_whole_rows(path, encoding, set(doubtful), separator, int(last.name) + 1)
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


def _opened(path: Path, encoding: str) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding)


def _decimal(
    sample: list[list[str]], places: dict[str, int], separator: str, path: Path
) -> str | None:
    def cells(chosen: Container[int]) -> pd.Series:
        found = [cell for row in sample for place, cell in enumerate(row) if place in chosen]
        return pd.Series(found, dtype=str)

    mark = decimal_mark(wanted := cells(set(places.values())))
    if mark is None and separator == ";":
        mark = decimal_mark(cells(range(1_000)))
        if mark is None and len(unclear := may_be_thousands(wanted)):
            raise SettingError(
                f"{path} has semicolons, so {unclear.iloc[0]!r} may have a decimal point or a"
                ' thousands point. Pass decimal="." or decimal=",".'
            )
    return mark


def _cells(line: str, separator: str) -> list[str]:
    # NumPy writes its header as a comment.
    line = line.removeprefix("# ")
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


def _filled_rows(
    chunk: pd.DataFrame, places: dict[str, int], separator: str, path: Path
) -> pd.DataFrame:
    if (extra := chunk.iloc[:, -1].first_valid_index()) is not None:
        raise SettingError(
            f"{path}, row {extra} has more cells than the header. Quote cells that hold the"
            " separator, such as numbers with a comma."
        )
    for place in chunk.columns.difference(list(places.values())):
        if isinstance(chunk[place].dtype, pd.StringDtype):
            swallowed = chunk[place].str.contains(f"\n(?:.*[{separator}]){{{chunk.shape[1] - 2}}}")
            if swallowed.any():
                raise SettingError(
                    f"{path}, row {swallowed.idxmax()} opens a quote that takes in the rows after"
                    " it. Close or remove it."
                )
    return chunk.dropna(how="all") if chunk[next(iter(places.values()))].hasnans else chunk


def _require_whole_rows(
    path: Path, encoding: str, rows: set[int], separator: str, cells: int
) -> None:
    with _opened(path, encoding) as file:
        for row, line in enumerate(file, 1):
            if row in rows and (separator == " " or line.count(separator) < cells - 1):
                raise SettingError(
                    f"{path}, row {row} has fewer cells than the header, so they may have shifted."
                    " Give it one for each column."
                )
