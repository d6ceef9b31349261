"""The figure of a backtest."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from hamflow.errors import RunFolderError
from hamflow.report.files import save_figure

if TYPE_CHECKING:
    from hamflow.envs.trading import Backtest


def draw(result: "Backtest", title: str, file: Path) -> None:
    """Equity beside buying and holding and staying flat, above each asset's positions."""
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    equity, held = figure.subplots(2, sharex=True, height_ratios=[3, 1.3])
    equity.plot(result.equity - 1, "#D55E00", label="agent")
    equity.plot(result.buy_and_hold - 1, "#0072B2", label="buy and hold")
    equity.axhline(0, color="black", linewidth=1, linestyle="--", label="stay flat")
    equity.yaxis.set_major_formatter(PercentFormatter(1))
    equity.set_ylabel("profit after costs, of capital")
    equity.set_title(title, parse_math=False)
    equity.legend(frameon=False)
    equity.spines[["top", "right"]].set_visible(False)

    most = np.abs(result.positions).max() or 1.0
    image = held.imshow(
        result.positions.T, "RdBu", aspect="auto", interpolation="nearest", vmin=-most, vmax=most
    )
    figure.colorbar(image, ax=held, label="position", format=PercentFormatter(1))
    held.set_yticks(range(len(result.assets)), result.assets, parse_math=False)

    # Decisions are evenly spaced, so that nights take no room.
    def when(entry: float, _: int) -> str:
        time = result.time[min(max(0, round(entry)), len(result.time) - 1)]
        return str(time)[:16].replace("T", "\n")

    held.xaxis.set_major_formatter(FuncFormatter(when))
    if file.exists():
        raise RunFolderError(f"{file} exists. Choose another name.")
    save_figure(figure, file)
