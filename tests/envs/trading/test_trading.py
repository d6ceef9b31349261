import itertools
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow import clocks
from hamflow.cli import main
from hamflow.envs.trading.backtesting import trade_through
from hamflow.errors import SettingError
from hamflow.problems.market import SyntheticMarket
from hamflow.reference.trading import BestTrader


def walk(bars=200):
    """Two assets, with a missing minute, a night and a missing price."""
    time = 60.0 * np.delete(np.arange(bars + 1), 30) + 60_000 * (np.arange(bars) >= 90)
    price = 100 * np.exp(0.01 * np.random.default_rng(0).normal(size=(bars, 2)).cumsum(0))
    price[50, 1] = np.nan
    return pd.DataFrame({"time": time, "A": price[:, 0], "B": price[:, 1]})


def watched(frame, period):
    seen = {}

    def policy(observation, bar):
        seen[bar] = observation.tolist()
        return np.sign(observation[:2])

    trade_through(policy, hamflow.make("trading", prices=frame, outliers="keep"), period, 0)
    return seen


@given(changed=st.integers(1, 199), factor=st.sampled_from([0.5, 3.0, np.nan]))
def test_changing_future_prices_changes_no_past_observation(changed, factor):
    other = walk()
    other.loc[changed:, ["A", "B"]] *= factor
    for period in ("train", "test"):
        before, after = watched(walk(), period), watched(other, period)
        assert all(before[bar] == after[bar] for bar in before if bar < changed)
        assert (before != after) == (changed <= max(before))


def test_nothing_of_the_test_period_reaches_training(tiny):
    other = walk()
    other.loc[160:, ["A", "B"]] *= 7
    other.loc[160:, "time"] *= 2
    tiny |= {"outliers": "keep"}
    first, second = (hamflow.train("picard", "trading", prices=x, **tiny) for x in (walk(), other))
    weights = zip(
        first.model.state_dict().values(), second.model.state_dict().values(), strict=True
    )
    assert all(torch.equal(*pair) for pair in weights)


def test_profit_costs_and_limits_by_hand():
    prices = {"time": np.arange(20.0), "close": [100.0] * 10 + [100, 110, 99] + [99.0] * 7}
    terms = {"cost": 0.01, "limit": 0.5, "most_trade": 0.4, "train_share": 0.5}
    env = hamflow.make("trading", prices=prices, clock=clocks.Regular(1.0), **terms)
    result = trade_through(lambda _, bar: np.array([9.0 * (bar < 12)]), env, "test", 0)
    # Buy 0.4, which grows to 0.44; top up to the limit, which falls to 0.45; sell that at the end.
    assert np.diff(result.equity)[:3] == pytest.approx([0.04 - 0.004, -0.05 - 0.0006, 0])
    assert result.fees == pytest.approx(0.004 + 0.0006 + 0.0045)
    assert result.equity[-1] == pytest.approx(1 - 0.01 - result.fees)
    assert result.buy_and_hold[-1] == pytest.approx(1 - 0.005 - 0.005 - 0.00495)


def test_a_missing_minute_lasts_two_and_a_night_one_and_nothing_trades_without_a_price():
    env = hamflow.make("trading", prices=walk(), clock=clocks.Regular(60.0), cost=0.0, limit=100.0)
    assert np.diff(env.simulator.history.time)[[28, 29, 89]].tolist() == [60, 120, 60]
    result = trade_through(lambda _, bar: np.full(2, float(bar == 50)), env, "train", 0)
    assert result.positions[51, 0] > 0.2 and result.positions[51, 1] == 0


@pytest.mark.parametrize("signal", [0.0, 0.1])
def test_the_best_trader_earns_in_the_simulator_what_its_programme_says(signal):
    market = SyntheticMarket(signal)
    env = hamflow.make("trading", signal=signal, clock=clocks.Regular(180.0), train_share=0.95)
    best, gaps = BestTrader(market, np.array([0, 0, 1]), 1e-3, 0.25, 0.25), market.draw()[1]
    result = trade_through(lambda x, bar: 4 * best.trade(gaps[bar], x[-4:] / 4), env, "test", 0)
    expected = 4 * best.profit * len(result.equity)
    assert result.figures()["profit"] == pytest.approx(expected, rel=0.2, abs=1e-6)


@pytest.mark.slow
def test_an_agent_finds_the_planted_signal():
    env = hamflow.make("trading", train_share=0.9)
    agent = hamflow.train(
        "picard", env, decisions=300_000, updates=2_500, batch_size=256, evaluations=1
    )
    figures = hamflow.backtest(agent, env).figures()
    # The best policy earns about 0.58, staying flat 0, and an untrained agent less.
    assert figures["profit"] > 0.2


def test_a_price_file_through_the_recipe_and_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    walk().to_csv("prices.csv", index=False)
    recipe = runpy.run_path(Path(__file__).parents[3] / "recipes" / "trading.py")
    recipe["main"](Path("prices.csv"), updates=20, out=Path("recipe"))
    train = "train picard --env trading --prices prices.csv --assets A B --updates 20 --out run"
    assert main(train.split()) == 0
    capsys.readouterr()
    assert main(["backtest", "run", "--plot", "equity.png"]) == 0
    profit = json.loads(Path("recipe/backtest.json").read_text())["profit"]
    assert f"profit {profit:.3%}" in capsys.readouterr().out
    assert Path("equity.png").exists() and Path("recipe/equity.png").exists()

    walk()[:150].to_csv("prices.csv", index=False)
    assert main(["backtest", "run"]) == 1 and "has changed" in capsys.readouterr().err
    assert main(["backtest", "run", "--prices", "prices.csv"]) == 1
    assert "was trained on these assets" in capsys.readouterr().err
    walk(400).to_csv("later.csv", index=False)
    assert main(["backtest", "run", "--prices", "later.csv"]) == 0
    assert main(["train", "run", "--prices", "later.csv", "--updates", "5", "--out", "more"]) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"train_share": 0.99}, "at least 10"), ({"cost": -1}, "cost"), ({"signal": 0.1}, "signal")],
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(SettingError, match=cause):
        hamflow.make("trading", prices=walk(), **options)


def test_a_rate_limit_takes_one_network_for_all_assets_and_binds_the_backtest(tiny, monkeypatch):
    env = hamflow.make("trading", prices=walk(), clock=clocks.Regular(60.0))
    agent = hamflow.train("picard", env, action_rate_limit=1e-4, **tiny)
    assert agent.settings.parts == 1
    # It sells at the first decision, and then wants to buy as fast as it may.
    wishes = itertools.chain([-0.1], itertools.repeat(1.0))
    monkeypatch.setattr(agent.model, "act", lambda _: torch.full((1, 2), next(wishes)))
    result = hamflow.backtest(agent, env)
    trades = np.diff(result.positions[:4], axis=0) / 0.25
    assert trades[:, 0] == pytest.approx([-0.1, -0.094, -0.088], abs=0.01)
    with pytest.raises(SettingError, match="action_rate_limit"):
        hamflow.train("picard", env, action_rate_limit=1e-4, parts=2, **tiny)
