"""The figure of one episode: observations, actions and rates against time."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hamflow import keys
from hamflow.data.trajectories import Trajectories
from hamflow.errors import RunFolderError, SettingError, require_count, require_known
from hamflow.report.files import save_figure

if TYPE_CHECKING:
    import pandas as pd

MOST_OBSERVATIONS, MOST_ACTIONS = 48, 24
"""The panels that are drawn unless columns are named."""
STYLES: tuple[dict[str, Any], ...] = (
    {"color": "#D55E00", "linewidth": 1.4, "zorder": 3},
    {"color": "#0072B2", "linewidth": 1.1},
)


class Result(Protocol):
    """What `hamflow.evaluate` returns."""

    @property
    def recorded(self) -> Trajectories | None: ...


def plot_trajectories(
    result: Result,
    file: str | Path,
    baseline: Result | None = None,
    *,
    episode: int = 0,
    columns: Sequence[str] | None = None,
    labels: tuple[str, str] = ("policy", "baseline"),
    overwrite: bool = False,
) -> Figure:
    """Draw one episode of an evaluation into `file`, and return the figure.

    Args:
        result: From `hamflow.evaluate`.
        file: An image, such as a .png, .svg or .pdf.
        baseline: Another policy's evaluation, with the same environment, seed and episodes.
        episode: Which one, from 0.
        columns: The observations and actions to draw, as `result.trajectories` names them. By
            default the first 48 and 24. The reward rate and any cost rate are always drawn.
        labels: The names of the two policies.
        overwrite: Replace `file` if it exists.
    """
    require_writable(Path(file), overwrite)
    own = _recorded(result)
    both = [own] if baseline is None else [own, _alike(_recorded(baseline), own)]
    require_count("episode", episode, least=0, most=min(each.kept for each in both) - 1)
    frames = [frame[frame["episode"] == episode] for frame in (each.frame() for each in both)]
    seen, done = own.observation_names(), own.action_names()
    names = _chosen(seen, done, columns)
    title = f"Episode {episode}"
    if columns is None and len(names) < len(seen + done):
        title += f": {len(names)} of {len(seen + done)} entries. Name columns to see the others."
    names += [keys.REWARD_RATE, *[keys.COST] * any(keys.COST in frame for frame in frames)]

    figure, panels = _panels(len(names))
    for name, axes in zip(names, panels, strict=True):
        for frame, style in zip(frames, STYLES, strict=False):
            if name in frame:
                _draw(axes, frame, name, style, is_held=name not in seen)
        shown = {keys.REWARD_RATE: "reward rate", keys.COST: "cost rate"}.get(name, name)
        axes.set_title(textwrap.fill(shown, 40), loc="left", fontsize=10, pad=3, parse_math=False)
    earned = (frame[keys.REWARD].sum() for frame in frames)
    texts = [f"{label}: return {x:.5g}" for label, x in zip(labels, earned, strict=False)]
    lines = panels[names.index(keys.REWARD_RATE)].lines
    legend = figure.legend(lines, texts, loc="outside lower center", ncols=2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(title)
    save_figure(figure, Path(file))
    return figure


def require_writable(file: Path, overwrite: bool) -> None:
    """Refuse a file that cannot take the figure, before any episode is run for it."""
    kinds = FigureCanvasBase.get_supported_filetypes()
    require_known("kind of image", file.suffix[1:].lower() or "png", kinds)
    if file.exists() and not overwrite:
        raise RunFolderError(
            f"{file} exists. Choose another name, or pass overwrite=True or --overwrite."
        )


def _recorded(result: Result) -> Trajectories:
    if not isinstance(found := getattr(result, "recorded", None), Trajectories):
        raise SettingError(
            f"A {type(result).__name__} has no episodes to draw. Pass the result of"
            " hamflow.evaluate on an environment."
        )
    return found


def _alike(other: Trajectories, own: Trajectories) -> Trajectories:
    def key(each: Trajectories) -> tuple[object, ...]:
        return each.seed, each.episodes, each.observation_names(), each.action_names()

    if key(other) != key(own):
        raise SettingError(
            "The baseline met other episodes than the policy. Evaluate it on the same environment,"
            f" with seed={own.seed} and episodes={own.episodes}."
        )
    return other


def _chosen(seen: list[str], done: list[str], columns: Sequence[str] | None) -> list[str]:
    if columns is None:
        return seen[:MOST_OBSERVATIONS] + done[:MOST_ACTIONS]
    names = [columns] if isinstance(columns, str) else list(columns)
    for name in names:
        require_known("observation or action", name, seen + done)
    return names


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    """A few panels in one column, and many in a grid that is read row by row."""
    across = 1 if count <= 6 else math.ceil(math.sqrt(count / 2.5))
    down = math.ceil(count / across)
    figure = Figure(figsize=(max(8, 3.6 * across), 1.2 + 1.35 * down), layout="constrained")
    panels = [figure.add_subplot(down, across, 1 + place) for place in range(count)]
    for place, axes in enumerate(panels):
        axes.spines[["top", "right"]].set_visible(False)
        is_lowest = place >= count - across
        axes.tick_params(labelsize=8, labelbottom=is_lowest)
        axes.set_xlabel("time" if is_lowest else "")
        axes.ticklabel_format(axis="y", useOffset=False)
        if place:
            axes.sharex(panels[0])
    return figure, panels


def _draw(
    axes: Axes, frame: "pd.DataFrame", name: str, style: dict[str, Any], *, is_held: bool
) -> None:
    """What lasts for a hold is drawn as steps, up to the end of the last one."""
    time, duration, values = (frame[each].to_numpy() for each in ("time", keys.DURATION, name))
    if name == keys.COST:
        values = values / duration
    if is_discrete := values.dtype.kind == "i":
        axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if is_held or is_discrete:
        time, values = np.append(time, time[-1] + duration[-1]), np.append(values, values[-1])
        axes.plot(time, values, drawstyle="steps-post", **style)
    else:
        axes.plot(time, values, marker="." if len(time) < 20 else "", **style)
