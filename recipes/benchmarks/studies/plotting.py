"""The studies' shared look, and where their figures go."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from numpy.typing import ArrayLike

FIGURES = Path(__file__).resolve().parents[3] / "docs" / "figures"
EXPECTED = {"color": "black", "linestyle": "--", "linewidth": 0.9, "zorder": 3}
"""The style of a line that comes from a closed form or a reference solver."""

matplotlib.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "font.size": 9,
        "legend.fontsize": 8,
        "legend.frameon": False,
        "lines.markersize": 4,
    }
)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels in a row."""
    figure = Figure(figsize=(max(3.5 * count, 6), 3.3), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def shade(index: int, count: int) -> tuple[float, ...]:
    """The colour of one of `count` ordered lines, from light to dark."""
    return matplotlib.colormaps["viridis"](0.9 - 0.8 * index / (count - 1))


def slope(x: ArrayLike, y: ArrayLike) -> float:
    """The slope of the best line through the points on log-log axes."""
    return float(np.polyfit(np.log(np.asarray(x)), np.log(np.asarray(y)), 1)[0])


def save(figure: Figure, name: str) -> None:
    """Add the missing legends, and write `docs/figures/<name>.png`."""
    for axes in figure.axes:
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        if axes.get_legend() is None and axes.get_legend_handles_labels()[0]:
            axes.legend()
    FIGURES.mkdir(parents=True, exist_ok=True)
    path = FIGURES / f"{name}.png"
    figure.savefig(path, dpi=90, pil_kwargs={"optimize": True})
    print(f"Wrote {path}")
