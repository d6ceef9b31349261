"""Which columns of a table of prices hold the time and the assets, by their usual names."""

import re
from itertools import permutations

import numpy as np

from hamflow.errors import SettingError
from hamflow.tables.table import NoColumnError, Table

TIMES = ("datetime", "timestamp", "date", "time", "datum", "zeit", "ts", "t")
LIKELY = (*TIMES, "date_time", "close", "adj close", "last", "price")
"""Names by which the header row is found."""
INDEX = "__index_level_0__"
"""What Parquet calls a data frame's unnamed index."""
_QUOTES = {"open", "high", "low", "bid", "ask"}
_NOT_ASSETS = {"volume", "vol", "qty", "size", "symbol"}
_OF_A_CLOSE = {"adj", "adjusted", "price", "last", "value", "usd", "eur", "gbp", "jpy", "chf"}
_NOT_PRICES = (
    r"|unnamed: ?\d+|id|level_0|no\.?|#|dividends?|(stock )?splits?|capital gains|" + INDEX
)


def time_columns(header: list[str]) -> list[str]:
    """A date and a time of day, or one column with such a word in its name, or none."""
    apart = _named(header, "date") + _named(header, "time")
    if len(apart) == 2:
        return apart
    found = [name for word in TIMES[:6] for name in header if word in _words(name)]
    found = [name for name in found if "zone" not in _words(name)]
    return (found + _named(header, "ts") + _named(header, "t") + [INDEX] * (INDEX in header))[:1]


def closing_columns(header: list[str]) -> list[str]:
    """Each asset's adjusted close, or else its close, or the one column of prices, or none."""
    closes = [
        name
        for name in header
        if "close" in _words(name)
        and not {*TIMES[:4], "prev", "previous", "bid", "ask"} & {*_words(name)}
    ]
    if len(closes) == 1 and _is_a_company(closes[0], header):
        closes = []
    adjusted = [name for name in closes if {"adj", "adjusted"} & {*_words(name)}]
    is_quoted, is_bars = _named(header, "bid"), _named(header, "o") and _named(header, "h")
    others = [*_named(header, "last"), *_named(header, "price")]
    others += (is_quoted and _named(header, "mid")) + (is_bars and _named(header, "c"))
    return adjusted or _named(closes, "close") or closes or others[:1]


def other_columns(header: list[str], time: list[str]) -> list[str]:
    """All but the time and any row counter, unless their names show that they are no assets."""
    others = [x for x in header if x not in time and not re.fullmatch(_NOT_PRICES, x.casefold())]
    # One such name among others is a ticker, as LOW is.
    quotes = [name for name in others if _QUOTES.intersection(_words(name))]
    if len(quotes) >= min(2, len(others)) or any(_NOT_ASSETS & {*_words(x)} for x in others):
        raise NoColumnError(
            f"The table has no closing price among its columns {header[:20]}. Name the columns of"
            " prices in assets."
        )
    return others


def without_counters(table: Table, assets: list[str]) -> list[str]:
    """A column named "index" is an asset, unless it counts the rows."""

    def counts(name: str) -> bool:
        cells = table.frame[name]
        is_whole = cells.dtype.kind in "iuf" and (cells % 1 == 0).all()
        is_sorted = cells.is_monotonic_increasing or cells.is_monotonic_decreasing
        return is_whole and is_sorted and (cells.min() <= 1 or cells.diff().abs().median() == 1)

    return [x for x in assets if x.casefold() != "index" or not counts(x)] or assets


def symbol_columns(header: list[str]) -> list[str]:
    return _named(header, "symbol") + _named(header, "ticker")


def require_distinct(assets: list[str], price: np.ndarray) -> None:
    """Refuse a high and a low of one asset. To trade at either is to see the future."""
    level = np.log(price[:2_000])
    for upper, lower in permutations(range(len(assets)), 2):
        both = level[:, [upper, lower]]
        both = both[~np.isnan(both).any(1)]
        gap = both[:, 0] - both[:, 1]
        if (
            len(gap) > 9
            and (gap >= 0).all()
            and gap.mean() <= 5 * np.abs(np.diff(both, axis=0)).mean()
        ):
            raise SettingError(
                f"{assets[upper]!r} stays just above {assets[lower]!r}, as the high and the low of"
                " one asset do. Name each asset's closing price in assets."
            )


def _is_a_company(name: str, header: list[str]) -> bool:
    """Whether a name such as Close Brothers stands among others that are no parts of a bar."""
    first, *rest = _words(name)
    is_bar = any((_QUOTES | _NOT_ASSETS) & {*_words(each)} for each in header)
    return first == "close" and bool({*rest} - _OF_A_CLOSE) and not is_bar


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _named(header: list[str], word: str) -> list[str]:
    return [name for name in header if _words(name) == [word]][:1]
