"""One pass through a whole period, beside buying and holding."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Generator

from hamflow import clocks
from hamflow.envs.timed import TimedEnv
from hamflow.envs.trading.simulator import TradingSimulator
from hamflow.errors import SettingError, require_known
from hamflow.plumbing import seeds


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """One entry for each decision, and one for the end, where everything is sold.

    Money is in shares of the initial capital, so staying flat has an equity of 1 throughout.
    """

    assets: tuple[str, ...]
    time: np.ndarray
    equity: np.ndarray
    positions: np.ndarray
    """`[entries, assets]`, as each entry finds them."""
    buy_and_hold: np.ndarray
    """The equity from buying each asset up to its limit at its first price, at the same cost."""
    fees: float

    def figures(self) -> dict[str, float]:
        """`standard_error` is that of the profit, if the gains of holds are uncorrelated."""
        gains = np.diff(self.equity)
        return {
            "profit": float(self.equity[-1] - 1),
            "standard_error": float(gains.std() * np.sqrt(len(gains))),
            "fees": self.fees,
            "worst_drawdown": float((np.maximum.accumulate(self.equity) - self.equity).max()),
            "buy_and_hold_profit": float(self.buy_and_hold[-1] - 1),
        }

    def __repr__(self) -> str:
        return "\n".join(f"{name} {figure:.3%}" for name, figure in self.figures().items())


def backtest(agent: Any, env: TimedEnv, period: str = "test", seed: int = 0) -> Backtest:
    """Trade an agent's deterministic policy from the first bar of `period` to its last."""
    history = trader(env).history
    agent.require_fit(env)
    trained = agent.environment.get("facts", {})
    if period == "test" and trained.get("assets") == list(history.prices.assets):
        begins = history.prices.time[history.periods[period][0]]
        is_date = isinstance(begins, np.datetime64)
        if is_date == ("T" in trained["last_time"]) and begins <= type(begins)(
            trained["last_time"] if is_date else float(trained["last_time"])
        ):
            raise SettingError(
                f"The test period begins at {begins}, but the agent was trained on these assets up"
                f" to {trained['last_time']}. Pass later prices, or a larger train_share."
            )
    controller, last_bar = agent.controller(), None

    def policy(observation: np.ndarray, bar: int) -> np.ndarray:
        nonlocal last_bar
        dt = None if last_bar is None else float(history.time[bar] - history.time[last_bar])
        last_bar = bar
        return controller(observation, dt)

    return trade_through(policy, env, period, seed)


def trader(env: TimedEnv) -> TradingSimulator:
    if not isinstance(simulator := getattr(env, "simulator", None), TradingSimulator):
        raise SettingError('A backtest needs prices. Pass hamflow.make("trading", ...).')
    return simulator


def trade_through(
    policy: Callable[[np.ndarray, int], np.ndarray], env: TimedEnv, period: str, seed: int
) -> Backtest:
    """As `backtest`, for a function of the observation and the number of the bar."""
    lane = copy.copy(trader(env))
    history, terms = lane.history, lane.terms
    require_known("period", period, history.periods)
    lane.period = history.periods[period]
    generator = Generator().manual_seed(seeds.stream(seed, "backtest"))
    lane.allocate(1, generator)
    bars, positions, gains, fees = [lane.period[0]], [lane.position[0]], [0.0], 0.0
    for duration in clocks.draw(env.clock, len(lane.period), generator).numpy():
        gain, fee = lane.trade(policy(lane.observation()[0], bars[-1]), duration)
        bars.append(int(lane.bar[0]))
        positions.append(lane.position[0])
        gains.append(gain[0])
        fees += fee[0]
        if bars[-1] == lane.period[-1]:
            break
    closing = terms.cost * np.abs(positions[-1]).sum()
    gains[-1] -= closing

    is_open = history.is_open[bars[0] :]
    bought = bars[0] + is_open.argmax(0)
    paid = history.price[bought, np.arange(len(bought))]
    is_held = (np.array(bars)[:, None] > bought) & is_open.any(0)
    worth = terms.limit * history.price[bars] / paid
    holding = 1 + (is_held * (worth - terms.limit * (1 + terms.cost))).sum(1)
    holding[-1] -= terms.cost * (is_held * worth)[-1].sum()
    return Backtest(
        history.prices.assets,
        history.prices.time[bars],
        1 + np.cumsum(gains),
        np.array(positions),
        holding,
        float(fees + closing),
    )
