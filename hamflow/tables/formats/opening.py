"""The tables in whatever a user passes."""

import os
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
from python_calamine import CalamineError

from hamflow.errors import SettingError
from hamflow.tables.formats import frames, packed, workbook
from hamflow.tables.formats.delimited import read_delimited
from hamflow.tables.formats.request import Request
from hamflow.tables.table import MOST_BYTES, NoColumnError, Table

TableLike = Any
"""A file's path; a pandas, Polars or Arrow table; a dictionary of columns; or Minari's episodes."""
TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat", ".log")
PARQUET = (".parquet", ".pq", ".parq")
EXCEL = (".xlsx", ".xlsm", ".xls")
_DAMAGED = (
    *(OSError, EOFError, zlib.error, BadZipFile, NotImplementedError),
    *(pa.ArrowException, CalamineError),
)


def open_tables(source: TableLike, request: Request) -> list[Table]:
    """Those of one source or of a list. A zip or a workbook gives each that has the columns."""
    if hasattr(source, "iterate_episodes"):
        source = list(source.iterate_episodes())
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise SettingError("The list of tables is empty. Pass a file or a data frame.")
    if all(map(frames.is_episode, sources)):
        sources = [frames.rows_of(sources)]
    tables = []
    for each in sources:
        tables += _of_file(each, request) if _is_path(each) else [frames.read_frame(each, request)]
    for table in tables:
        if len(table.frame) < (2 if len(tables) == 1 else 1):
            raise SettingError(
                f"{table.origin} has {len(table.frame)} rows of data. Pass a table with at least"
                " two."
            )
    return tables


def path_of(source: TableLike) -> str | list[str] | None:
    """The whole path of the file or of each, by which a saved run finds it again."""
    sources = source if isinstance(source, list | tuple) else [source]
    if not all(map(_is_path, sources)):
        return None
    paths = [str(Path(each).expanduser().resolve()) for each in sources]
    return paths if len(paths) > 1 else paths[0]


def _is_path(source: TableLike) -> bool:
    return isinstance(source, str | os.PathLike)


def _of_file(source: str | Path, request: Request) -> list[Table]:
    path, tables, lacks = Path(source).expanduser(), [], []
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SettingError(f"{path} is over {MOST_BYTES >> 30} GiB. Pass a part of it.")
        for read in _readers(path, str(path)):
            try:
                tables.append(read(request))
            except NoColumnError as error:
                lacks.append(str(error))
    except _DAMAGED as error:
        raise SettingError(
            f"Cannot read {path} ({error}). Pass a whole CSV, Parquet, Excel, zip or gzip file."
        ) from error
    if not tables:
        raise SettingError(
            "\n".join(lacks[:5]) or f"{path} holds no table. Pass a CSV, Parquet or Excel file."
        )
    # A template beside the data has the header alone.
    return [table for table in tables if len(table.frame)] or tables


def _readers(path: Path, origin: str, is_inside: bool = False) -> Iterator[Callable[..., Table]]:
    """For each table in a file, a function of the request that reads it."""
    suffix = path.suffix.lower()
    if suffix in (".zip", ".gz") and not is_inside:
        for file, name in packed.unpacked(path, origin, TEXT + PARQUET + EXCEL):
            yield from _readers(file, name, is_inside=True)
    elif suffix in EXCEL:
        for cells, name in workbook.sheets(path, origin):
            yield partial(workbook.read_sheet, cells, name)
    else:
        yield partial(frames.read_parquet if suffix in PARQUET else read_delimited, path, origin)
