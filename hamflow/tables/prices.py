"""The prices of some assets over time."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from hamflow.errors import SettingError
from hamflow.tables import numbers, price_columns
from hamflow.tables.log_reader import Names, names
from hamflow.tables.opening import TableLike, open_table, path_of
from hamflow.tables.times import read_times, time_column

MOST_ASSETS = 64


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
    encoding: str = "utf-8-sig",
) -> Prices:
    """Read prices for the `trading` task, oldest or newest first.

    `time` is by default the column with a usual name, or else a first one of dates. `assets` are
    the columns of prices: by default the closing prices or, in a table without any, all the other
    columns. The other arguments are those of `read_log`.
    """
    options = {name: value for name, value in locals().items() if name != "source"}
    given = {
        role: options[role] is not None and names(role, options[role])
        for role in ("time", "assets")
    }
    chosen: dict[str, list[str]] = {}
    guessed: list[str] = []

    def choose(header: list[str]) -> list[str]:
        if not given["assets"] and re.match(r"\s*\d+[-/.:]\d|\s*\d+\s*$", header[0]):
            raise SettingError(
                f"The table begins with {header[:5]}, which is data. Add a header row that names"
                " its columns."
            )
        header = [name.strip() for name in header]
        chosen["time"] = given["time"] or price_columns.time_columns(header)
        guessed.extend([] if chosen["time"] else ["time"])
        chosen["time"] = chosen["time"] or header[:1]
        chosen["assets"] = given["assets"] or price_columns.closing_columns(header)
        guessed.extend([] if chosen["assets"] else ["assets"])
        chosen["assets"] = chosen["assets"] or price_columns.other_columns(header, chosen["time"])
        if len(chosen["assets"]) > MOST_ASSETS:
            raise SettingError(f"There are over {MOST_ASSETS} assets. Name some of them in assets.")
        return [*chosen["time"], *chosen["assets"], *price_columns.symbol_columns(header)]

    likely = [*(given["time"] or []), *(given["assets"] or [])] or price_columns.LIKELY
    table = open_table(source, likely, choose, decimal, encoding)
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
    stacked = np.stack(columns, 1)
    if "assets" in guessed:
        price_columns.require_distinct(chosen["assets"], stacked)
    ticks = when.ticks[order]
    if when.are_dates:
        assert when.tick
        ticks = (ticks * round(when.tick * 1e9)).view("datetime64[ns]")
    recipe = options | chosen | {"prices": path} if (path := path_of(source)) else None
    return Prices(tuple(chosen["assets"]), ticks, spacing, stacked[order], recipe)
