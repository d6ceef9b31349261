"""Which columns of a table of prices hold the time and the assets, by their usual names."""

import re
from itertools import permutations

import numpy as np

from hamflow.errors import SettingError

TIMES = ("datetime", "timestamp", "date", "time", "datum", "zeit", "ts", "t")
LIKELY = (*TIMES, "date_time", "close", "adj close", "last", "price")
"""Names by which the header row is found."""
INDEX = "__index_level_0__"
"""What Parquet calls a data frame's unnamed index."""
_NOT_ASSETS = {"open", "high", "low", "bid", "ask", "volume", "vol", "qty", "size", "symbol"}
_COUNTERS = r"|unnamed: ?\d+|id|index|level_0|no\.?|#|" + INDEX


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
    adjusted = [name for name in closes if {"adj", "adjusted"} & {*_words(name)}]
    is_quoted, is_bars = _named(header, "bid"), _named(header, "o") and _named(header, "h")
    others = [*_named(header, "last"), *_named(header, "price")]
    others += (is_quoted and _named(header, "mid")) + (is_bars and _named(header, "c"))
    return adjusted or _named(closes, "close") or closes or others[:1]


def other_columns(header: list[str], time: list[str]) -> list[str]:
    """All but the time and any row counter, unless their names show that they are no assets."""
    others = [x for x in header if x not in time and not re.fullmatch(_COUNTERS, x.casefold())]
    if not others or any(_NOT_ASSETS.intersection(_words(name)) for name in others):
        raise SettingError(
            f"The table has no closing price among its columns {header[:20]}. Name the columns of"
            " prices in assets."
        )
    return others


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


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _named(header: list[str], word: str) -> list[str]:
    return [name for name in header if _words(name) == [word]][:1]
