"""Trading the synthetic market, beside its best policy, for docs/results.md.

    python recipes/benchmarks/trading.py [--table] [PATTERN ...]

A seed sets both the market and the run. Defaults were chosen on seeds 0 to 2.
"""

import time
from functools import partial

import numpy as np
import torch
from common.ledger import Ledger, Row, markdown

import hamflow
from hamflow.envs.trading.backtesting import trade_through
from hamflow.problems.market import SyntheticMarket
from hamflow.reference.trading import BestTrader

SIGNALS = {"planted": 0.1, "walk": 0.0}


def best_profit(env: hamflow.envs.TimedEnv, market: SyntheticMarket) -> float:
    terms, gaps = env.simulator.terms, market.draw()[1]
    holds = env.clock(100_000, torch.Generator().manual_seed(0)).numpy() / env.simulator.history.bar
    shares = np.bincount(holds.round().astype(int))[1:] / len(holds)
    best = BestTrader(market, shares, terms.cost, terms.limit, terms.most_trade)

    def policy(observation: np.ndarray, bar: int) -> np.ndarray:
        return best.trade(gaps[bar], terms.limit * observation[-market.assets :]) / terms.most_trade

    return trade_through(policy, env, "test", 0).figures()["profit"]


def trade(kind: str, seed: int, algorithm: str = "picard", **settings) -> Row:
    torch.set_num_threads(1)
    started = time.perf_counter()
    env = hamflow.make("trading", signal=SIGNALS[kind], market_seed=seed)
    agent = hamflow.train(algorithm, env, seed=seed, progress=False, **settings)
    seconds, row = time.perf_counter() - started, hamflow.backtest(agent, env).figures()
    row["best profit"] = best = best_profit(env, SyntheticMarket(SIGNALS[kind], seed))
    return row | ({"share of best": row["profit"] / best} if best else {}) | {"seconds": seconds}


JOBS = {f"{kind} {seed}": partial(trade, kind, seed) for kind in SIGNALS for seed in (3, 4, 5)}

if __name__ == "__main__":
    ledger = Ledger("trading")
    ledger.run_chosen(JOBS, __doc__)
    print(
        markdown(ledger.rows(), "market", lambda c, x: f"{x:.0f}" if c == "seconds" else f"{x:.1%}")
    )
