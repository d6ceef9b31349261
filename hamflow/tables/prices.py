"""The prices of some assets over time."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hamflow.errors import SettingError, require_known
from hamflow.tables import numbers, price_columns
from hamflow.tables.formats.opening import TableLike, open_tables, path_of
from hamflow.tables.formats.request import Request
from hamflow.tables.table import Names, NoColumnError, Table, names
from hamflow.tables.times import read_times, time_column

MOST_ASSETS = 64
LEAST_SPLIT, FAR_MOVE = 1.4, 15
"""A split moves a price by this factor, and this many times as far as nine moves in ten."""


@dataclass(frozen=True, eq=False)
class Prices:
    """Bars in order of time."""

    assets: tuple[str, ...]
    time: np.ndarray
    """`[bars]`: dates in UTC or as they were written, or numbers."""
    spacing: np.ndarray
    """`[bars − 1]`: from each bar to the next, in seconds for dates."""
    price: np.ndarray
    """`[bars, assets]`, and NaN where an asset has none."""
    options: dict[str, Any] | None = None
    """The arguments of `read_prices`, if they name a file."""

    def __repr__(self) -> str:
        first, last = (str(each)[:19] for each in self.time[[0, -1]])
        missing = int(np.isnan(self.price).sum())
        return (
            f"{len(self.time):,} bars of {', '.join(self.assets)} from {first} to {last}, a median"
            f" of {np.median(self.spacing):.4g} apart, with {missing:,} missing price(s)."
        )


def read_prices(
    source: TableLike,
    *,
    time: Names | None = None,
    assets: Names | None = None,
    time_unit: str | None = None,
    day_first: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    outliers: Literal["refuse", "keep"] = "refuse",
) -> Prices:
    """Read prices for the `trading` task, oldest or newest first.

    `time` is by default the column with a usual name, or else a first one of dates. `assets` are
    the columns of prices: by default the closing prices or, in a table without any, all the other
    columns. A move that looks like a split or a wrong price is refused, unless `outliers` is
    "keep". The other arguments are those of `read_log`.
    """
    options = {name: value for name, value in locals().items() if name != "source"}
    require_known("outliers of prices", outliers, ("refuse", "keep"))
    given = {
        role: options[role] is not None and names(role, options[role])
        for role in ("time", "assets")
    }
    choices: list[tuple[dict[str, list[str]], list[str]]] = []

    def choose(header: list[str]) -> list[str]:
        if not given["assets"] and re.match(r"\s*\d+[-/.:]\d|\s*\d+\s*$", header[0]):
            raise NoColumnError(
                f"The table begins with {header[:5]}, which is data. Add a header row that names"
                " its columns."
            )
        header = [name.strip() for name in header]
        times = given["time"] or price_columns.time_columns(header)
        prices = given["assets"] or price_columns.closing_columns(header)
        guessed = ["time"] * (not times) + ["assets"] * (not prices)
        times = times or header[:1]
        prices = prices or price_columns.other_columns(header, times)
        if len(prices) > MOST_ASSETS:
            raise SettingError(f"There are over {MOST_ASSETS} assets. Name some of them in assets.")
        choices.append(({"time": times, "assets": prices}, guessed))
        return [*times, *prices, *price_columns.symbol_columns(header)]

    likely = [*(given["time"] or []), *(given["assets"] or [])] or price_columns.LIKELY
    tables = open_tables(source, Request(likely, choose, decimal, encoding))
    # A sheet of notes beside the prices has no column that is named as a time.
    table, *others = [x for x in tables if price_columns.time_columns(list(x.frame))] or tables
    if others:
        raise SettingError(
            f"Both {table.origin} and {others[0].origin} may hold the prices. Pass one table, with"
            " a column for each asset."
        )
    chosen, guessed = next(x for x in choices if {*x[0]["time"], *x[0]["assets"]} <= {*table.frame})
    if "assets" in guessed:
        chosen["assets"] = price_columns.without_counters(table, chosen["assets"])
    for name in price_columns.symbol_columns(list(table.frame)):
        fault = "is a second asset. Give each its own column, or pass the rows of one."
        table.require((table.filled(name) == table.frame[name].iloc[0]).to_numpy(), name, fault)
    table, column = time_column(table, chosen["time"])
    if "time" in guessed and not date_format and numbers.is_mostly_numbers(table.frame[column]):
        table.refuse(0, column, "is no date, and no column is named as a time. Name one in time.")
    spelling = {
        name: options[name] for name in ("time_unit", "day_first", "date_format", "timezone")
    }
    when = read_times(table, column, **spelling, sessions=True)
    order = slice(None, None, -1 if when.ticks[-1] < when.ticks[0] else 1)
    spacing = when.durations(order)[:-1]
    fault = (
        "repeats a time or is out of order. Sort the rows, and keep one for each time, with a"
        " column for each asset."
    )
    table.require(np.append(True, spacing[order] > 0), column, fault)

    columns = []
    for asset in chosen["assets"]:
        columns.append(price := numbers.numbers(table, asset, or_missing=True).astype(float))
        table.require(
            ~(price <= 0), asset, "is not a price above 0. Correct it, or leave it empty."
        )
        if np.isnan(price).all():
            table.refuse(0, asset, "begins a column without prices. Name the right ones in assets.")
        if outliers == "refuse":
            _require_no_split(table, asset, price, order)
    stacked = np.stack(columns, 1)
    if "assets" in guessed:
        price_columns.require_distinct(chosen["assets"], stacked)
    ticks = when.ticks[order]
    if when.are_dates:
        assert when.tick
        ticks = (ticks * round(when.tick * 1e9)).view("datetime64[ns]")
    if outliers == "refuse":
        # A run from before this option must describe its prices alike, or it could not resume.
        del options["outliers"]
    recipe = options | chosen | {"prices": path} if (path := path_of(source)) else None
    return Prices(tuple(chosen["assets"]), ticks, spacing, stacked[order], recipe)


def _require_no_split(table: Table, asset: str, price: np.ndarray, order: slice) -> None:
    rows = np.flatnonzero(~np.isnan(price))[order]
    moves = np.abs(np.diff(np.log(price[rows])))
    # A few bars do not show what is usual.
    usual = FAR_MOVE * np.quantile(moves, 0.9, method="lower") if len(moves) >= 4 else np.inf
    if (is_far := moves > np.clip(usual, np.log(LEAST_SPLIT), np.log(10))).any():
        before, at = rows[is_far.argmax() :][:2]
        table.refuse(
            at,
            asset,
            f"is {price[at] / price[before]:.3g} times the price before it, as after a split or a"
            ' typing error. Use adjusted prices, or pass outliers="keep" if the move is real.',
        )
