"""A table from a data frame, a dictionary of arrays, Minari's episodes or a Parquet file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from hamflow.errors import SettingError
from hamflow.tables.formats.request import Request
from hamflow.tables.table import Table, position_of, require_rows

FRAME = "the data frame"
OF_AN_EPISODE = ("observations", "actions", "rewards", "terminations", "truncations")


def read_frame(source: Any, request: Request) -> Table:
    """The chosen columns, as a copy, since the user may go on to change theirs."""
    try:
        if isinstance(source, Mapping):
            keys = list(source)
            header = [str(key) for key in keys]
            names = request.choose(header)
            columns = {name: source[keys[position_of(name, header, FRAME)]] for name in names}
            frame = _side_by_side(columns, FRAME)
        else:
            frame = chosen_from(_frame(source), FRAME, request)
    except SettingError:
        raise
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"Cannot read a {type(source).__name__} as a table ({error}). Pass the path of a file,"
            " a data frame, or a dictionary of columns."
        ) from error
    return Table(frame.copy(), FRAME, decimal=request.decimal)


def read_parquet(path: Path, origin: str, request: Request) -> Table:
    with parquet.ParquetFile(path) as file:
        require_rows(origin, file.metadata.num_rows)
        header = file.schema_arrow.names
        places = {name: position_of(name, header, origin) for name in request.choose(header)}
        read = file.read(list({header[place] for place in places.values()}))
    frame = read.to_pandas(ignore_metadata=True, split_blocks=True)
    columns = {name: frame[header[place]] for name, place in places.items()}
    return Table(_side_by_side(columns, origin), origin, decimal=request.decimal)


def chosen_from(frame: pd.DataFrame, origin: str, request: Request) -> pd.DataFrame:
    header = [str(name) for name in frame.columns]
    places = {name: position_of(name, header, origin) for name in request.choose(header)}
    return _side_by_side({name: frame.iloc[:, place] for name, place in places.items()}, origin)


def is_episode(source: object) -> bool:
    """Whether it is like Minari's, with one more observation than it has actions."""
    parts = source if isinstance(source, Mapping) else _parts(source)
    if not all(name in parts for name in OF_AN_EPISODE[:2]):
        return False
    return len(parts["observations"]) == len(parts["actions"]) + 1


def rows_of(episodes: Iterable[Any]) -> dict[str, np.ndarray]:
    """Episodes as columns. The last row of each has only its observation and its `id`."""
    columns: dict[str, list[np.ndarray]] = {}
    for number, episode in enumerate(episodes):
        parts = episode if isinstance(episode, Mapping) else _parts(episode)
        rows = len(parts["observations"])
        columns.setdefault("id", []).append(np.full(rows, number))
        for name in filter(parts.__contains__, OF_AN_EPISODE):
            values = np.asarray(parts[name], float)
            rest = np.full((rows - len(values), *values.shape[1:]), np.nan)
            columns.setdefault(name, []).extend((values, rest))
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def _parts(episode: object) -> dict[str, Any]:
    if isinstance(episode, pd.DataFrame):
        return {}
    return {name: getattr(episode, name) for name in OF_AN_EPISODE if hasattr(episode, name)}


def _frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name or "price")
    if not isinstance(source, pd.DataFrame):
        return pa.table(source).to_pandas()
    if source.columns.nlevels > 1:
        source = source.set_axis([" ".join(map(str, x)).strip() for x in source.columns], axis=1)
    is_data = any(source.index.names) or not pd.api.types.is_integer_dtype(source.index)
    repeats = set(source.index.names) & set(source.columns)
    return source.reset_index(drop=not is_data or bool(repeats))


def _side_by_side(columns: dict[str, Any], origin: str) -> pd.DataFrame:
    """A column of vectors becomes one for each entry: `name[0]`, `name[1]` and so on."""
    flat = {}
    for name, cells in columns.items():
        index = cells.index if isinstance(cells, pd.Series) else None
        if index is not None and cells.dtype == object and len(cells) and np.ndim(cells.iloc[0]):
            blank = np.full(np.shape(cells.iloc[0]), np.nan)
            cells = [each if np.ndim(each) else blank for each in cells]
        if np.ndim(cells[:1] if isinstance(cells, list | tuple) else cells) < 2:
            flat[name] = cells
            continue
        try:
            entries = np.asarray(cells, float).reshape(len(cells), -1).T
        except ValueError as error:
            raise SettingError(
                f"The vectors in {name!r} of {origin} are not all numbers of one length. Give each"
                " row the same entries."
            ) from error
        for place, entry in enumerate(entries):
            flat[f"{name}[{place}]" if len(entries) > 1 else name] = pd.Series(entry, index)
    return pd.DataFrame(flat, copy=False)
