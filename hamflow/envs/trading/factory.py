"""The `trading` task, on a user's prices or on the synthetic market."""

import inspect
import sys
import zlib
from typing import Any

import numpy as np

from hamflow import clocks
from hamflow.envs.timed import Origin, TimedEnv
from hamflow.envs.trading.history import History
from hamflow.envs.trading.simulator import Terms, TradingSimulator
from hamflow.errors import SettingError, require_known, require_positive
from hamflow.problems.market import BAR_SECONDS, SyntheticMarket
from hamflow.tables import Prices, read_prices

USUAL: dict[str, Any] = {
    "period": "train",
    "train_share": 0.8,
    "cost": 1e-3,
    "limit": None,
    "most_trade": 0.25,
}
READING = list(inspect.signature(read_prices).parameters)[1:]
EPISODE_BARS, LOOKAHEAD_BARS = 3_900, 40


def make(
    clock: clocks.Clock | None,
    episode_duration: float | None,
    lanes: int,
    seed: int,
    options: dict[str, Any],
) -> TimedEnv:
    """What `hamflow.make("trading", ...)` returns."""
    given = dict(options)
    source = given.pop("prices", None)
    own = (
        ["signal", "market_seed"]
        if source is None
        else []
        if isinstance(source, Prices)
        else READING
    )
    for name in given:
        require_known("option of trading on these prices", name, ["prices", *USUAL, *own])
    chosen = USUAL | given
    require_known("period", chosen["period"], ("train", "test"))
    require_positive("train_share", chosen["train_share"])
    if chosen["train_share"] >= 1:
        raise SettingError("train_share leaves no test period. Pass a share below 1.")

    about = {name: given[name] for name in own if name in given}
    recipe: dict[str, Any] | None = given | {"episode_duration": episode_duration}
    if source is None:
        prices = _synthetic(**about)
    else:
        prices = source if isinstance(source, Prices) else read_prices(source, **about)
        if prices is not source:
            print(f"Read {prices}", file=sys.stderr)
        recipe = prices.options and (recipe or {}) | prices.options
    history = History.of(prices, chosen["train_share"])
    limit = 1 / len(prices.assets) if chosen["limit"] is None else chosen["limit"]
    terms = Terms(chosen["cost"], limit, chosen["most_trade"])
    bar, bars = history.bar, len(history.periods[chosen["period"]])
    if episode_duration is None:
        episode_duration = bar * min(EPISODE_BARS, bars / 4)
    simulator = TradingSimulator(history, chosen["period"], terms, episode_duration)
    # The synthetic market follows from its options, up to rounding that differs by machine.
    facts = {} if source is None else _facts(prices, simulator.period[-1])
    settings = _settings(bar, bars) | {"parts": len(prices.assets)}
    origin = Origin("trading" if recipe else None, recipe or {}, settings, facts=facts)
    return TimedEnv(simulator, clock or clocks.TwoTailed(bar, 11 * bar), lanes, seed, origin)


def _facts(prices: Prices, last_bar: int) -> dict[str, Any]:
    return {
        "checksum": zlib.crc32(np.append(prices.price, prices.spacing).astype(np.float32).data),
        "assets": list(prices.assets),
        "last_time": str(prices.time[last_bar]),
    }


def _settings(bar: float, bars: int) -> dict[str, Any]:
    """A short history gets a short run, which would otherwise learn it by heart."""
    return {
        "discount_rate": 1 / (LOOKAHEAD_BARS * bar),
        "decisions": min(1_500_000, max(20_000, 10 * bars)),
        "updates": min(12_000, max(1_000, bars // 10)),
    }


def _synthetic(signal: float = 0.1, market_seed: int = 0) -> Prices:
    price = SyntheticMarket(signal, market_seed).draw()[0]
    time = BAR_SECONDS * np.arange(len(price))
    return Prices(tuple("ABCD"), time, np.diff(time), price)
