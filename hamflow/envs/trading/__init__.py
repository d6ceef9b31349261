"""Trading on a history of prices, split by time into a training and a test period."""

from hamflow.envs.trading.backtesting import Backtest, backtest
from hamflow.envs.trading.factory import make

__all__ = ["Backtest", "backtest", "make"]
