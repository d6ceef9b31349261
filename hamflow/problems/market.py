"""A synthetic market whose prices are pulled back towards their moving average."""

from dataclasses import dataclass

import numpy as np

from hamflow.errors import SettingError, require_count, require_positive

BARS, BAR_SECONDS = 500 * 390, 60.0
"""Two years of minutes."""
VOLATILITY = 1e-3
"""The deviation of one bar's return: about 30% a year."""
MEMORY = 0.95
"""How much of its gap to the moving average a price keeps over one bar without a move."""


@dataclass(frozen=True)
class SyntheticMarket:
    """Each bar's return is −`signal` × gap + noise, and then gap ← `MEMORY` × (gap + return).

    The assets are independent. With no signal, each price is a martingale.
    """

    signal: float = 0.1
    seed: int = 0
    assets: int = 4

    def __post_init__(self) -> None:
        require_positive("signal", self.signal, or_zero=True)
        if self.signal > 1:
            raise SettingError(f"signal is {self.signal}, but it is a share. Pass 0 to 1.")
        require_count("market_seed", self.seed, least=0)

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        """The prices and their gaps, each `[BARS, assets]`."""
        from scipy.signal import lfilter

        noise = VOLATILITY * np.random.default_rng(self.seed).standard_normal((BARS, self.assets))
        gap = lfilter([0, MEMORY], [1, -MEMORY * (1 - self.signal)], noise, axis=0)
        growth = 1 + noise - self.signal * gap
        return 100 * np.cumprod(growth, 0) / growth, gap
