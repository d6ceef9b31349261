"""A user's tables as records: columns of numbers that share a clock, in order of time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hamflow.errors import SettingError, require_positive
from hamflow.tables import numbers
from hamflow.tables.formats.opening import TableLike, open_tables
from hamflow.tables.formats.request import Request
from hamflow.tables.logs.roles import Roles, present
from hamflow.tables.table import MISSING, Table, folded, position_of
from hamflow.tables.times import Times, read_times, time_column


@dataclass(frozen=True, eq=False)
class Record:
    """One table, one tag of a long table, or several files that have the same columns."""

    table: Table
    time: str
    """The column by which messages point at a row's time."""
    when: Times
    columns: dict[str, np.ndarray]
    """NaN where a cell is empty."""
    labels: pd.Series | None
    flags: tuple[str, ...]

    def rows(self, which: np.ndarray | slice) -> Self:
        return replace(
            self,
            table=replace(self.table, frame=self.table.frame.iloc[which]),
            when=replace(self.when, ticks=self.when.ticks[which]),
            columns={name: values[which] for name, values in self.columns.items()},
            labels=None if self.labels is None else self.labels.iloc[which],
        )

    @cached_property
    def is_same(self) -> np.ndarray:
        """`[rows − 1]`: whether the next row has this one's label."""
        if self.labels is None:
            return np.ones(len(self.when.ticks) - 1, bool)
        return np.array(self.labels.array[1:] == self.labels.array[:-1], bool)

    @cached_property
    def goes_on(self) -> np.ndarray:
        """`[rows − 1]`: whether the next row is of the same episode."""
        goes_on = self.is_same
        for name in self.flags:
            goes_on = goes_on & (self.columns[name][:-1] != 1)
        return goes_on

    @cached_property
    def is_forward(self) -> np.ndarray:
        """`[rows − 1]`: whether the next row is later, or begins an episode."""
        return (self.when.ticks[1:] > self.when.ticks[:-1]) | ~self.goes_on


def read_records(
    source: TableLike, roles: Roles, options: dict[str, Any]
) -> tuple[list[Record], list[Table], Roles]:
    """The records, the tables that they came from, and the roles as those settle them."""
    if bool(roles.time) == (options["dt"] is not None):
        raise SettingError(
            "A log needs its time. Pass that column or, if it has none, the dt between its rows."
        )
    known: list[str] = []

    def choose(header: list[str]) -> list[str]:
        is_long = bool(present(filter(None, [roles.tag]), header))
        known.extend(name.strip() for name in header)
        if roles.tag and not is_long and not present(roles.numbers, header):
            return [roles.tag]
        return roles.choose(header, is_long)

    likely = [*roles.time, *roles.numbers, *roles.labels, *filter(None, [roles.value])]
    request = Request(likely, choose, options["decimal"], options["encoding"], roles.labels)
    tables = open_tables(source, request)
    tables = [
        replace(table, origin=f"data frame {place}")
        if len(tables) > 1 and table.origin == "the data frame"
        else table
        for place, table in enumerate(tables, 1)
    ]
    for table in tables:
        if roles.tag and roles.tag in table.frame:
            known.extend(map(str, table.filled(roles.tag).unique()))
    origin = " and ".join(table.origin for table in tables[:3])
    roles = roles.among(list(dict.fromkeys(known)), origin)
    for name in roles.time:
        if not present([name], known):
            position_of(name, known, origin)
    alike: dict[frozenset[str], list[Record]] = {}
    for table in tables:
        for record in _records(table, roles, options):
            alike.setdefault(frozenset(record.columns), []).append(_in_order(record))
    flat = _on_one_clock([record for group in alike.values() for record in group])
    records = [_stacked([next(flat) for _ in group], roles) for group in alike.values()]
    if len(records) > 1 and not roles.time:
        raise SettingError("Tables with different columns are joined by time. Pass its column.")
    for record in records:
        _require_forward(record, roles)
    return records, tables, roles


def _records(table: Table, roles: Roles, options: dict[str, Any]) -> Iterator[Record]:
    if roles.time:
        table, time = time_column(table, [name for name in roles.time if name in table.frame])
        spelling = {x: options[x] for x in ("time_unit", "day_first", "date_format", "timezone")}
        labels = [name for name in roles.labels if name in table.frame]
        when = read_times(table, time, **spelling, labels=labels)
    else:
        require_positive("dt", options["dt"])
        time, when = table.frame.columns[0], Times(np.arange(len(table.frame)), options["dt"])
    episodes = None
    if roles.episode and roles.episode in table.frame:
        episodes = table.filled(roles.episode)
        if not pd.api.types.is_numeric_dtype(episodes):
            episodes = episodes.astype(str).str.strip()
    whole = Record(table, time, when, {}, episodes, ())
    if roles.tag not in table.frame:
        yield from _with_numbers(whole, roles)
        return
    codes, tags = pd.factorize(table.frame[roles.tag])
    for name in present(roles.numbers, map(str, tags)):
        frame = table.frame[[time, roles.value]].set_axis([time, name], axis=1)
        rows = np.flatnonzero(_tagged(name, codes, list(map(str, tags)), when.ticks))
        part = replace(whole, table=replace(table, frame=frame)).rows(rows)
        yield from _with_numbers(part, roles)


def _tagged(name: str, codes: np.ndarray, tags: list[str], ticks: np.ndarray) -> np.ndarray:
    """The rows of a tag. A spelling in other letter case or with a full stop is the same tag,
    unless it is a series of its own that runs beside the first."""
    alike = [x for x, tag in enumerate(tags) if folded(tag).rstrip(".") == folded(name).rstrip(".")]
    first, *others = sorted(alike, key=lambda code: tags[code].strip() != name)
    is_own = codes == first
    for code in others:
        own, theirs = ticks[is_own], ticks[codes == code]
        beside = np.count_nonzero((theirs >= own.min()) & (theirs <= own.max()))
        if tags[code].strip() == name or beside <= max(1, len(own) / 10):
            is_own |= codes == code
    return is_own


def _with_numbers(record: Record, roles: Roles) -> Iterator[Record]:
    table = record.table
    wanted = [part for name in roles.numbers for part in table.parts(name)]
    columns = {name: numbers.numbers(table, name, or_missing=True) for name in wanted}
    for name in filter(columns.__contains__, roles.observation):
        if not pd.api.types.is_numeric_dtype(cells := table.frame[name]):
            # A few words such as NaN mark failures. Many are how a program writes empty cells.
            is_word = np.isnan(columns[name])
            is_word[is_word] = cells[is_word].astype(str).fillna("").str.strip() != ""
            table.require(~is_word | (is_word.mean() >= 0.5), name, MISSING)
    flags = tuple(name for name in roles.flags if name in columns)
    for name in flags:
        is_flag = (columns[name] == 0) | (columns[name] == 1) | np.isnan(columns[name])
        table.require(is_flag, name, "is not a flag. Write 0 or 1.")
    if columns:
        yield replace(record, columns=columns, flags=flags)


def _in_order(record: Record) -> Record:
    """With each episode's rows together, and oldest first if most steps say otherwise."""
    record = _grouped(record)
    ticks = record.when.ticks
    if not record.is_forward.all():
        is_inside = record.goes_on.copy()
        for name in record.flags:
            is_inside &= record.columns[name][1:] != 1
        back, ahead = (is_inside & x for x in (ticks[1:] < ticks[:-1], ticks[1:] > ticks[:-1]))
        if back.sum() > ahead.sum():
            record = record.rows(slice(None, None, -1))
    if short := record.table.short_rows:
        # An episode's last row may leave off its action and its reward.
        index = record.table.frame.index[:-1]
        if len(inside := index[index.isin(short) & record.goes_on]):
            record.table.refuse_short(inside[0])
    return record


def _grouped(record: Record) -> Record:
    if (labels := record.labels) is None:
        return record
    if labels.iloc[np.append(0, np.flatnonzero(~record.is_same) + 1)].is_unique:
        return record
    return record.rows(pd.factorize(labels)[0].argsort(stable=True))


def _on_one_clock(records: list[Record]) -> Iterator[Record]:
    """With ticks that can be compared."""
    first = records[0]
    for record in records:
        if (record.when.are_dates, record.when.has_zone) != (
            first.when.are_dates,
            first.when.has_zone,
        ):
            record.table.refuse(
                0,
                record.time,
                f"is not the same kind of time as in {first.table.origin}. Use numbers in both or"
                " dates in both, and pass timezone if only one has a zone.",
            )
    if not first.when.are_dates:
        return iter(records)
    finest = min(record.when.tick or 1 for record in records)
    return (
        replace(x, when=replace(x.when, ticks=x.when.ticks * ratio, tick=finest))
        if (ratio := round((x.when.tick or 1) / finest)) > 1
        else x
        for x in records
    )


def _stacked(records: list[Record], roles: Roles) -> Record:
    """Files with the same columns, one after the other. Without times, each ends an episode."""
    if len(records) == 1:
        return records[0]
    records = sorted(records, key=lambda record: record.when.ticks[0])
    first, origins = records[0], [record.table.origin for record in records]
    frames = [x.table.frame.rename(columns={x.time: first.time}) for x in records]
    for record in records:
        if (record.labels is None) != (first.labels is None):
            raise SettingError(
                f"Only one of {first.table.origin} and {record.table.origin} has the column"
                f" {roles.episode!r}. Add it to the other."
            )
    labels = None
    if not roles.time:
        labels = pd.concat(f"{place} " + texts(x) for place, x in enumerate(records))
    elif first.labels is not None:
        labels = pd.concat(map(texts, records))
    stacked = replace(
        first,
        table=Table(pd.concat(frames, keys=origins), " and ".join(origins[:3])),
        when=replace(first.when, ticks=np.concatenate([x.when.ticks for x in records])),
        columns={n: np.concatenate([x.columns[n] for x in records]) for n in first.columns},
        labels=labels,
    )
    return _grouped(stacked)


def texts(record: Record) -> pd.Series:
    """The labels as text, so that those of a spreadsheet and of a CSV file agree."""
    if record.labels is None:
        return pd.Series("", range(len(record.when.ticks)))
    return record.labels.convert_dtypes().astype(str)


def _require_forward(record: Record, roles: Roles) -> None:
    """Some rows may share a time. If many do, they are of several machines or coarsely timed."""
    if record.is_forward.all():
        return
    ticks, table = record.when.ticks, record.table
    is_back = ~record.is_forward & (ticks[1:] < ticks[:-1])
    if is_back.any():
        table.refuse(
            (step := int(is_back.argmax())) + 1,
            record.time,
            f"goes back from the time of {table.row(step)}. If a new run begins there, pass its"
            " column as episode. If a day does, add the date; if the clocks changed, pass timezone."
            " Otherwise correct it, or sort the rows.",
        )
    clashes = np.zeros(len(ticks) - 1, bool)
    for name in (*roles.observation, *roles.action):
        for part in table.parts(name):
            clashes |= ~record.is_forward & (np.abs(np.diff(record.columns[part] * 1.0)) > 0)
    if clashes.sum() > max(1, 0.4 * len(clashes)):
        table.refuse(
            (step := int(clashes.argmax())) + 1,
            record.time,
            f"repeats the time of {table.row(step)} with other values, as {clashes.mean():.0%} of"
            " the rows do. If they are of several machines, pass that column as episode. Otherwise"
            " write the times more exactly, or keep one row for each.",
        )
