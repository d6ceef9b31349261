"""The best way to trade one asset of the synthetic market, by dynamic programming."""

import numpy as np

from hamflow.problems.market import MEMORY, VOLATILITY, SyntheticMarket

GAPS, POSITIONS, SWEEPS = 301, 9, 500


class BestTrader:
    """It knows the market's law and each true gap, and maximises the profit per decision.

    `hold_shares[k]` is the share of holds that last k + 1 bars. Sizes are shares of the capital.
    """

    def __init__(
        self,
        market: SyntheticMarket,
        hold_shares: np.ndarray,
        cost: float,
        limit: float,
        most_trade: float,
    ) -> None:
        kept = MEMORY * (1 - market.signal)
        self._gaps = gaps = np.linspace(-6, 6, GAPS) * VOLATILITY / np.sqrt(1 - kept**2)
        bar = np.exp(-0.5 * ((gaps - kept * gaps[:, None]) / (MEMORY * VOLATILITY)) ** 2)
        bar /= bar.sum(1, keepdims=True)
        reached, gained = np.eye(GAPS), np.zeros(GAPS)
        hold, gain = np.zeros_like(bar), np.zeros(GAPS)
        for share in hold_shares:
            gained = gained - market.signal * reached @ gaps
            reached = reached @ bar
            hold, gain = hold + share * reached, gain + share * gained

        self._positions = positions = np.linspace(-limit, limit, POSITIONS)
        trade = np.abs(positions - positions[:, None])
        fee = np.where(trade <= most_trade * (1 + 1e-9), cost * trade, np.inf)
        value = np.zeros((GAPS, POSITIONS))
        for _ in range(SWEEPS):
            choices = (gain[:, None] * positions + hold @ value)[:, None] - fee
            value, before = choices.max(-1), value
        self._best = choices.argmax(-1)
        self.profit = float((value - before)[GAPS // 2, POSITIONS // 2])
        """What it earns from one asset at each decision, in the long run."""

    def trade(self, gap: np.ndarray, position: np.ndarray) -> np.ndarray:
        """How much of each asset to buy."""
        row = np.abs(gap[..., None] - self._gaps).argmin(-1)
        column = np.abs(position[..., None] - self._positions).argmin(-1)
        return self._positions[self._best[row, column]] - self._positions[column]
