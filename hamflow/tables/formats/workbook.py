"""The sheets of an Excel workbook. A formula gives its saved value, and is never computed."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from hamflow.errors import SettingError
from hamflow.tables.formats.frames import chosen_from
from hamflow.tables.formats.packed import opened_zip
from hamflow.tables.formats.request import HEADER_ROWS, Request
from hamflow.tables.table import NoColumnError, Table

MOST_CELLS = 50_000_000


def sheets(path: Path, origin: str) -> Iterator[tuple[pd.DataFrame, str]]:
    """The cells of each sheet that is not hidden, and its name in messages."""
    if path.suffix.lower() != ".xls":
        _require_small(path, origin)
    with pd.ExcelFile(path, engine="calamine") as file:
        shown = [x.name for x in file.book.sheets_metadata if str(x.visible).endswith(".Visible")]
        for name in filter(shown.__contains__, file.sheet_names):
            cells = file.parse(name, header=None, dtype=object, na_filter=False)
            yield cells, origin if len(shown) == 1 else f"the sheet {name!r} of {origin}"


def read_sheet(cells: pd.DataFrame, origin: str, request: Request) -> Table:
    """The chosen columns, with rows numbered as the spreadsheet does."""
    if cells.empty:
        raise NoColumnError(f"{origin} is empty. Pass a table with a header and rows of data.")
    top = cells.head(HEADER_ROWS).to_numpy().tolist()
    line = max(range(len(top)), key=lambda row: request.likeness(top[row]))
    body = cells.iloc[line + 1 :].set_axis(top[line], axis=1)
    body = body.mask(body == "").set_axis(body.index + 1).dropna(how="all")
    frame = chosen_from(body, origin, request).infer_objects()
    return Table(frame, origin, len(cells) - line - 1 - len(body), request.decimal)


def _require_small(path: Path, origin: str) -> None:
    """The library holds all of a sheet's rectangle, however few of its cells are filled."""
    with opened_zip(path, origin) as archive:
        for member in archive.infolist():
            text = archive.read(member)
            filled = rb"""\br=["']([A-Z]+)(\d+)["'][^<>/]*>"""
            rows, letters = 0, {b"A"}
            for cell in re.finditer(filled, text):
                rows = max(rows, int(cell[2]))
                letters.add(cell[1])
            columns = max(
                sum((letter - 64) * 26**place for place, letter in enumerate(each[::-1]))
                for each in letters
            )
            if rows * columns > MOST_CELLS:
                raise SettingError(
                    f"A sheet of {origin} spans over {MOST_CELLS:,} cells. Clear those beyond its"
                    " table, or save it as CSV."
                )
