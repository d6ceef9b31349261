"""A table from a file or a data frame."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from hamflow.errors import SettingError
from hamflow.tables.delimited import read_delimited
from hamflow.tables.table import MOST_BYTES, Table, position_of, require_rows

TableLike = Any
"""A CSV or Parquet file's path; a pandas, Polars or Arrow table; or a dictionary of columns."""
Chooser = Callable[[list[str]], Sequence[str]]
FRAME = "the data frame"


def open_table(
    source: TableLike, likely: Sequence[str], choose: Chooser, decimal: str | None, encoding: str
) -> Table:
    """The columns that `choose` picks from the header, which is the row most like `likely`."""
    if decimal not in (None, ".", ","):
        raise SettingError(f'decimal is {decimal!r}. Pass "." or ",".')
    if not isinstance(source, str | os.PathLike):
        table = _chosen(_frame(source), FRAME, choose, decimal)
        # The user may go on to change theirs.
        return replace(table, frame=table.frame.copy())
    path = Path(source).expanduser()
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SettingError(f"{path} is over {MOST_BYTES >> 30} GiB. Pass a part of it.")
        if path.suffix.lower() not in (".parquet", ".pq", ".parq"):
            return read_delimited(path, likely, choose, decimal, encoding)
        with parquet.ParquetFile(path) as file:
            require_rows(str(path), file.metadata.num_rows)
            header = file.schema_arrow.names
            wanted = choose(header)
            names = {header[position_of(name, header, str(path))] for name in wanted}
            frame = file.read(list(names)).to_pandas(ignore_metadata=True, split_blocks=True)
        return _chosen(frame, str(path), lambda _: wanted, decimal)
    except (OSError, EOFError, pa.ArrowException) as error:
        raise SettingError(f"Cannot read {path} ({error}). Pass a CSV or Parquet file.") from error


def path_of(source: TableLike) -> str | None:
    """The file's whole path, by which a saved run finds it again."""
    return (
        str(Path(source).expanduser().resolve()) if isinstance(source, str | os.PathLike) else None
    )


def _frame(source: TableLike) -> pd.DataFrame:
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name or "price")
    if isinstance(source, pd.DataFrame):
        if source.columns.nlevels > 1:
            source = source.set_axis(
                [" ".join(map(str, x)).strip() for x in source.columns], axis=1
            )
        is_data = any(source.index.names) or not pd.api.types.is_integer_dtype(source.index)
        repeats = set(source.index.names) & set(source.columns)
        return source.reset_index(drop=not is_data or bool(repeats))
    try:
        return pd.DataFrame(source) if isinstance(source, Mapping) else pa.table(source).to_pandas()
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"Cannot read a {type(source).__name__} as a table ({error}). Pass the path of a CSV or"
            " Parquet file, a data frame, or a dictionary of columns."
        ) from error


def _chosen(frame: pd.DataFrame, origin: str, choose: Chooser, decimal: str | None) -> Table:
    header = [str(name) for name in frame.columns]
    columns = {name: frame.iloc[:, position_of(name, header, origin)] for name in choose(header)}
    return Table(pd.DataFrame(columns, copy=False), origin, decimal=decimal)
