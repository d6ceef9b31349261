"""When each row of a table happened."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api import types

from hamflow.errors import SettingError, require_known
from hamflow.tables import dates, numbers, zones
from hamflow.tables.table import Table

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3_600.0, "d": 86_400.0}
USUAL_GAPS = 30
"""By default a gap is this many times the duration that nine in ten rows stay within."""


@dataclass(frozen=True)
class Times:
    """`ticks` are as exact as the source, so that durations are too."""

    ticks: np.ndarray
    tick: float | None
    """Seconds in a tick, or None for numbers that are used as they are."""
    are_dates: bool = False
    has_zone: bool = False

    def durations(self, order: np.ndarray | slice = slice(None)) -> np.ndarray:
        """From each row to the next in `order`, as float64, and 0 for the last."""
        durations = np.zeros(len(ticks := self.ticks[order]))
        np.subtract(ticks[1:], ticks[:-1], out=durations[:-1])
        if self.tick:
            durations *= self.tick
        return durations


def time_column(table: Table, columns: Sequence[str]) -> tuple[Table, str]:
    """The table and its column of times. A date and a time of day in two columns become one."""
    if len(columns) == 1:
        return table, columns[0]
    if numbers.is_mostly_numbers(table.frame[columns[-1]]):
        fault = f"is no time of day to go with {columns[0]!r}. Pass one column with the whole time."
        table.refuse(0, columns[-1], fault)
    first, *rest = (table.filled(column).astype(str) for column in columns)
    # A spreadsheet's dates come with the time of midnight.
    first = first.str.removesuffix(" 00:00:00")
    name = " ".join(columns)
    return replace(table, frame=table.frame.assign(**{name: first.str.cat(rest, sep=" ")})), name


def read_times(
    table: Table,
    column: str,
    *,
    time_unit: str | None,
    day_first: bool | None,
    date_format: str | None,
    timezone: str | None,
    sessions: bool = False,
    labels: Sequence[str] = (),
) -> Times:
    """With `sessions`, an order of day and month that only changes the gaps between them is taken
    to be the one with the shorter gaps. Rows that share their `labels` are in order of time."""
    cells = table.filled(column)
    if time_unit is not None:
        require_known("time_unit", time_unit, UNITS)
    if types.is_timedelta64_dtype(cells):
        return Times(cells.to_numpy("timedelta64[ns]").view(np.int64), 1e-9)
    if types.is_datetime64_any_dtype(cells):
        stamps = pd.DatetimeIndex(cells)
    elif date_format is not None:
        stamps = _in_format(table, column, date_format)
    elif types.is_numeric_dtype(cells) or numbers.is_mostly_numbers(cells):
        return _as_numbers(table, column, time_unit)
    else:
        found, has_zone = dates.readings(table, column, day_first is not False)
        ticks = found[0] if len(found) == 1 else _chosen(table, column, found, day_first, sessions)
        stamps = pd.DatetimeIndex(ticks.view("datetime64[ns]"), copy=False)
        stamps = stamps.tz_localize("UTC") if has_zone else stamps
    if time_unit not in (None, "s"):
        table.refuse(0, column, "is a date, and those give seconds. Leave time_unit out.")
    if timezone is not None and stamps.tz is None:
        stamps = zones.localized(table, column, stamps, timezone, labels)
    return Times(stamps.asi8, UNITS[stamps.unit], are_dates=True, has_zone=stamps.tz is not None)


def usual_gap(durations: np.ndarray) -> float:
    """How long a duration must be to count as a gap in the record."""
    return USUAL_GAPS * float(np.quantile(some_positive(durations), 0.9, method="lower"))


def some_positive(durations: np.ndarray) -> np.ndarray:
    """A sample of those above 0. It is random, because a stride could fall in step with a log."""
    if len(durations) > 100_000:
        sample = durations[np.sort(np.random.default_rng(0).integers(len(durations), size=100_000))]
        durations = sample if sample.any() else durations
    return durations[durations > 0]


def _in_format(table: Table, column: str, date_format: str) -> pd.DatetimeIndex:
    cells = table.frame[column]
    text = (
        (cells.convert_dtypes() if types.is_float_dtype(cells) else cells).astype(str).str.strip()
    )
    try:
        stamps = pd.to_datetime(text, format=date_format, errors="coerce", utc="%z" in date_format)
    except ValueError as error:
        raise SettingError(
            f"date_format is {date_format!r} ({error}). Use strptime's codes."
        ) from error
    fault = f"does not have the date_format {date_format!r}. Correct one of them."
    table.require(stamps.notna().to_numpy(), column, fault)
    return pd.DatetimeIndex(stamps)


def _as_numbers(table: Table, column: str, time_unit: str | None) -> Times:
    values = numbers.numbers(table, column)
    values = values.astype(float if values.dtype.kind == "f" else np.int64, copy=False)
    if time_unit is not None:
        return Times(values, UNITS[time_unit])
    sample = [f"{each:.17g}" for each in values[np.linspace(0, len(values) - 1, 50).astype(int)]]
    packed = (
        r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d[0-5]\d([0-5]\d(\.\d+|\d{3})?)?)?"
    )
    if all(re.fullmatch(packed, each) for each in sample):
        fault = 'may be a date or a number. Pass date_format, such as "%Y%m%d", or a time_unit.'
        table.refuse(0, column, fault)
    # Seconds since midnight have that size too, but not the endless decimals of a share of a day.
    is_odd = any(abs(float(x) - round(float(x), 6)) > 1e-9 for x in sample)
    is_dated = is_odd or re.search("date|stamp", column, re.I)
    if is_dated and all(36_000 < float(x) < 55_000 for x in sample):
        fault = 'may be a spreadsheet\'s serial date. Pass time_unit="d" if so, and else its unit.'
        table.refuse(0, column, fault)
    return Times(values, None)


def _chosen(
    table: Table, column: str, found: list[np.ndarray], day_first: bool | None, sessions: bool
) -> np.ndarray:
    if day_first is not None:
        return found[not day_first]
    if sessions and (np.diff(found[0]) == np.diff(found[1])).mean() > 0.9:
        return min(found, key=np.ptp)
    fault = "is an ambiguous date. Pass day_first=True if the day comes first, and else False."
    table.require(found[0] == found[1], column, fault)
    return found[0]
