"""Learn to trade on the first part of a price history, and trade the rest of it once.

    python recipes/trading.py [--prices FILE] [--out DIR]

Without a file, the market is synthetic and has a signal to find. The folder gets the run,
backtest.json, and equity.png with equity and positions beside buying and holding and staying flat.
"""

from pathlib import Path

import tyro
from torchrl.collectors import Collector

import hamflow
from hamflow.cli import run_recipe
from hamflow.plumbing.files import write_json
from hamflow.report import equity
from hamflow.runs import run_folder
from hamflow.training import fit, new_agent, training_lanes


def main(
    prices: Path | None = None,
    assets: tuple[str, ...] = (),
    day_first: bool | None = None,
    cost: float = 0.001,
    algorithm: str = "picard",
    updates: int = 0,
    seed: int = 0,
    out: Path | None = None,
) -> None:
    """Train on the first 80% of the bars, and report the last 20%.

    Args:
        prices: A CSV or Parquet file. By default, a synthetic market.
        assets: Its columns of prices. By default the closing price, or else all but the time.
        day_first: Whether 01/02/2024 is in February, if the file does not tell.
        cost: The share of each amount traded that is lost.
        algorithm: Any of hamflow's.
        updates: The budget. 0 takes one that suits the length of the history.
        seed: The same seed gives the same run.
        out: A new folder for the results. By default, one under runs/.
    """
    out = out or run_folder.new_path("trading")
    run_folder.require_free(out, "equity.png", "backtest.json")
    history = None
    if prices is not None:
        history = hamflow.read_prices(prices, assets=assets or None, day_first=day_first)
        print(history)

    # Its episodes, and so the agent's scales and every row of progress.csv, lie before the split.
    env = hamflow.make("trading", prices=history, cost=cost, train_share=0.8)
    agent = new_agent(algorithm, env, seed=seed, **({"updates": updates} if updates else {}))
    settings = agent.settings
    collector = Collector(
        training_lanes(agent, env),
        settings.explorer(agent.model),
        frames_per_batch=settings.decisions_per_round,
        total_frames=settings.total_decisions,
        track_traj_ids=False,
        auto_register_policy_transforms=False,
    )
    fit(agent, collector, settings.replay(), settings.loss(agent.model, agent.system), out=out)

    # The final policy trades the test period once. Whatever you choose by this result, you have
    # fitted to that period.
    result = hamflow.backtest(agent, env, "test")
    write_json(out / "backtest.json", result.figures())
    name = prices.name if prices else "synthetic market"
    equity.draw(result, f"{name}: the test period", out / "equity.png")
    print(f"{result}\nSee {out / 'equity.png'}")


if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main))
