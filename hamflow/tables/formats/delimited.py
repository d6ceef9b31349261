"""CSV as people save it: with any separator, a title above the header, and empty rows."""

import csv
import re
import warnings
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from hamflow.errors import SettingError
from hamflow.tables.formats.request import HEADER_ROWS, Request
from hamflow.tables.numbers import decimal_mark, may_be_thousands
from hamflow.tables.table import NoColumnError, Table, folded, position_of, require_rows

SEPARATORS = ",;\t| "
SAMPLE_LINES, SAMPLE_BYTES = 1_000, 200_000
LONGEST_LINE = 2**17
CELLS_AT_ONCE, CELLS_IN_MEMORY = 2**21, 2**27
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""Those that need not be named. A table has too few words to tell more of them apart."""


def read_delimited(path: Path, origin: str, request: Request) -> Table:
    """The chosen columns, indexed by their line in the file, as a spreadsheet numbers its rows."""
    with path.open("rb") as file:
        start = file.read(SAMPLE_BYTES)
    encoding = request.encoding or chardet.detect(start, include_encodings=ENCODINGS)["encoding"]
    try:
        return _read(path, origin, replace(request, encoding=encoding or "utf-8"))
    except (UnicodeError, LookupError) as error:
        raise SettingError(
            f"Cannot read {origin} as text ({error}). Save it as CSV in UTF-8, or pass its"
            ' encoding, such as encoding="cp1252" or "shift_jis".'
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise SettingError(
            f"Cannot read {origin} ({str(error).strip()}, counting from the header). Give each row"
            " the header's columns, and quote cells that hold the separator."
        ) from error


def _read(path: Path, origin: str, request: Request) -> Table:
    with path.open(encoding=request.encoding) as file:
        lines = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), SAMPLE_LINES))
    if not any(map(str.strip, lines)):
        raise NoColumnError(f"{origin} is empty. Pass a table with a header and rows of data.")
    line, separator = _header(lines[:HEADER_ROWS], request)
    header, *sample = (_cells(each, separator) for each in lines[line:])
    if [row[:1] for row in sample[:2]] in ([["Ticker"], ["Date"]], [["Ticker"], ["Datetime"]]):
        # Yahoo's prices have three header rows.
        header = ["Date", *map(" ".join, zip(header[1:], sample[0][1:], strict=False))]
        line, sample = line + 2, sample[2:]
    places = {name: position_of(name, header, origin) for name in request.choose(header)}
    labels = {places[name] for name in request.labels if name in places}
    decimal, is_unclear = request.decimal, False
    if decimal is None:
        decimal, is_unclear = _decimal(sample, {*places.values()} - labels, separator, origin)
    # Beside an empty row, pandas would round such long whole numbers to floats.
    is_long = any(re.fullmatch(r"\d{16,}", cell) for row in sample[:20] for cell in row)
    options = {
        "sep": separator,
        "header": None,
        # One more, which catches a row that a stray separator has shifted.
        "names": list(range(len(header) + 1)),
        "index_col": False,
        "dtype": dict.fromkeys(labels, str) or None,
        "decimal": decimal or ".",
        "skipinitialspace": True,
        "skip_blank_lines": False,
        "keep_default_na": False,
        "na_values": [""],
    } | ({"dtype_backend": "numpy_nullable"} if is_long else {})
    with warnings.catch_warnings(action="ignore"):
        parts, rows, doubtful = [], 0, list[int]()
        for chunk in _chunks(path, origin, request.encoding, lines[: line + 1], options):
            require_rows(origin, rows := rows + len(chunk))
            chunk.index += line + 2
            filled = _filled_rows(chunk, places, separator, origin)
            if is_unclear and _has_decimal_commas(filled.drop(columns=list(labels))):
                return _read(path, origin, replace(request, decimal=","))
            parts.append(pd.DataFrame({k: filled[v] for k, v in places.items()}, copy=False))
            # A note may be left off the end of a row. Where a number is, all may have shifted.
            # A number that most rows lack is that of a slow sensor.
            last = filled[max(place for place, name in enumerate(header) if name)]
            if is_numeric_dtype(last) and last.hasnans and last.count() >= len(last) / 2:
                doubtful.extend(last.index[last.isna()])
    frame = pd.concat(parts) if parts else pd.DataFrame()
    short = []
    if doubtful:
        short = _short_rows(path, request.encoding, set(doubtful), separator, int(last.name) + 1)
    table = Table(frame, origin, rows - len(frame), decimal, tuple(short))
    if short and last.name not in places.values():
        table.refuse_short(short[0])
    return table


def _chunks(
    path: Path, origin: str, encoding: str | None, above: list[str], options: dict[str, Any]
) -> Iterator[pd.DataFrame]:
    """The rows below the lines `above`. Only a whole file in UTF-8 is read on several cores."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(2**18), b"")
        lines = sum(int(np.count_nonzero(np.frombuffer(x, np.uint8) == ord("\n"))) for x in blocks)
    require_rows(origin, lines - len(above))
    width = len(options["names"])
    is_plain = all(line.strip() and line.count('"') % 2 == 0 for line in above)
    if is_plain and len(above) < lines <= CELLS_IN_MEMORY / width and "utf-8" in folded(encoding):
        yield pd.read_csv(path, skiprows=len(above), compression=None, **options)
        return
    with path.open(encoding=encoding) as text:
        for _ in above:
            text.readline()
        rows = max(1_000, CELLS_AT_ONCE // width)
        yield from pd.read_csv(text, chunksize=rows, low_memory=False, **options)


def _decimal(
    sample: list[list[str]], places: Container[int], separator: str, origin: str
) -> tuple[str | None, bool]:
    """The mark, and whether numbers such as 1.004 still leave it open."""

    def cells(chosen: Container[int]) -> pd.Series:
        found = [cell for row in sample for place, cell in enumerate(row) if place in chosen]
        return pd.Series(found, dtype=str)

    if mark := decimal_mark(wanted := cells(places)):
        return mark, False
    unclear = may_be_thousands(wanted)
    if separator == ";" or len(unclear):
        mark = decimal_mark(cells(range(1_000)))
    if mark is None and separator == ";" and len(unclear):
        raise SettingError(
            f"{origin} has semicolons, so {unclear.iloc[0]!r} may have a decimal point or a"
            ' thousands point. Pass decimal="." or decimal=",".'
        )
    return mark, mark is None and len(unclear) > 0


def _has_decimal_commas(chunk: pd.DataFrame) -> bool:
    texts = (cells.astype(str) for _, cells in chunk.items() if not is_numeric_dtype(cells))
    return any(decimal_mark(x[x.str.contains(",", regex=False, na=False)]) == "," for x in texts)


def _cells(line: str, separator: str) -> list[str]:
    # NumPy writes its header as a comment.
    line = line.removeprefix("# ")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _header(lines: list[str], request: Request) -> tuple[int, str]:
    """The first line and the separator that give the most likely names, and the most cells."""

    def likeness(choice: tuple[int, str]) -> tuple[bool, int, int]:
        line, separator = choice
        found = request.likeness(_cells(lines[line], separator))
        if separator == " " and found[1] < len(set(request.likely)):
            # Any sentence splits at its spaces, but the lines below it do not split alike.
            widths = {len(each.removeprefix("# ").split()) for each in lines[line : line + 3]}
            if found[1] < 2 or len(widths) > 1 or set(lines[line]) & set(SEPARATORS[:-1]):
                return False, 0, 0
        return found

    return max(((line, mark) for line in range(len(lines)) for mark in SEPARATORS), key=likeness)


def _filled_rows(
    chunk: pd.DataFrame, places: dict[str, int], separator: str, origin: str
) -> pd.DataFrame:
    if (extra := chunk.iloc[:, -1].first_valid_index()) is not None:
        raise SettingError(
            f"{origin}, row {extra} has more cells than the header. Quote cells that hold the"
            " separator, such as numbers with a comma."
        )
    for place in chunk.columns.difference(list(places.values())):
        if not is_numeric_dtype(chunk[place]):
            swallowed = (
                chunk[place]
                .astype(str)
                .str.contains(f"\n(?:.*[{separator}]){{{chunk.shape[1] - 2}}}")
            )
            if swallowed.any():
                raise SettingError(
                    f"{origin}, row {swallowed.idxmax()} opens a quote that takes in the rows after"
                    " it. Close or remove it."
                )
    return chunk.dropna(how="all") if chunk[next(iter(places.values()))].hasnans else chunk


def _short_rows(
    path: Path, encoding: str | None, rows: set[int], separator: str, cells: int
) -> list[int]:
    with path.open(encoding=encoding) as file:
        return [
            row
            for row, line in enumerate(file, 1)
            if row in rows and (separator == " " or line.count(separator) < cells - 1)
        ]
