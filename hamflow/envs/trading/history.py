"""What a trader may know at each bar."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from hamflow.errors import SettingError
from hamflow.tables import Prices
from hamflow.tables.times import usual_gap

AVERAGES = (4, 16, 64)
"""The memories of the moving averages, in bars."""
LEAST_BARS = 10


@dataclass(frozen=True, eq=False)
class History:
    """Row i of every array follows from the prices up to bar i alone."""

    prices: Prices
    price: np.ndarray
    """`[bars, assets]`: the last known price. Before an asset's first, it is that one."""
    is_open: np.ndarray
    """`[bars, assets]`: whether there is a price to trade at."""
    features: np.ndarray
    """`[bars, 4 × assets]`: the last log return, then the log price less each moving average."""
    time: np.ndarray
    """`[bars]`: trading time, in which a night or any other gap lasts one usual bar."""
    bar: float
    """The median time between bars in the training period."""
    periods: dict[str, range]

    @classmethod
    def of(cls, prices: Prices, train_share: float) -> Self:
        bars = len(prices.price)
        split = round(train_share * bars)
        if min(split, bars - split) < LEAST_BARS:
            raise SettingError(
                f"A train_share of {train_share} leaves {split} bars for training and"
                f" {bars - split} for the test. Give each at least {LEAST_BARS}."
            )
        known = pd.DataFrame(prices.price).ffill()
        level = np.log(known)
        lagged = [level.shift(), *(level.ewm(alpha=1 / n, adjust=False).mean() for n in AVERAGES)]
        features = np.hstack([(level - lag).fillna(0).to_numpy(np.float32) for lag in lagged])
        early = prices.spacing[: split - 1]
        bar = float(np.median(early))
        time = np.cumsum(
            np.append(0, np.where(prices.spacing > usual_gap(early), bar, prices.spacing))
        )
        periods = {"train": range(split), "test": range(split, bars)}
        is_open = ~np.isnan(prices.price)
        return cls(prices, known.bfill().to_numpy(), is_open, features, time, bar, periods)
