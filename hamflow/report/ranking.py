"""Interquartile means over seeds, with bootstrap intervals, as a table and a plot."""

import csv
import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from hamflow.plumbing import files
from hamflow.plumbing.files import read_json
from hamflow.report.files import save_figure
from hamflow.runs.run_folder import read_progress, read_status, score_of
from hamflow.runs.verdict import Verdict

TABLE, PLOT = "sweep.csv", "sweep.png"
RESAMPLES = 2_000
MOST_DRAWN = 20
"""Only the best groups of each task, and the first tasks, are drawn."""


@dataclasses.dataclass(frozen=True)
class Rank:
    """The final scores of runs that differ only by their seed."""

    label: str
    task: str
    runs: int
    diverged: int
    """Such a run scores −∞, so that leaving it out cannot flatter its settings."""
    score: float
    """The interquartile mean of `integrated_return`, or from a log of the verdict's estimate."""
    low: float
    high: float
    """The ends of its 95% percentile bootstrap interval. A single run has none."""


def interval(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """The interquartile mean over the first axis, and the ends of its interval."""
    picks = np.random.default_rng(0).integers(len(scores), size=(RESAMPLES, len(scores)))
    means = stats.trim_mean(scores[picks], 0.25, axis=1)
    ends = np.quantile(means, [0.025, 0.975], axis=0, method="inverted_cdf")
    return stats.trim_mean(scores, 0.25), *(ends if len(scores) > 1 else ends * np.nan)


def rank(groups: Mapping[tuple[str, str], list[Path]], out: Path) -> list[Rank]:
    """Rank the ended runs under each (task, label), best first, and write both files to `out`."""
    ranks, curves = [], {}
    for (task, label), folders in groups.items():
        whole = [f for f in folders if read_status(f) != "diverged"]
        runs = [_curve(read_progress(folder)) for folder in whole]
        lost = len(folders) - len(runs)
        ends = [_kept(f, scores[-1]) for f, (_, scores) in zip(whole, runs, strict=True)]
        finals = np.array(ends + [-np.inf] * lost)
        ranks.append(Rank(label, task, len(folders), lost, *map(float, interval(finals))))
        curves[ranks[-1]] = runs
    ranks.sort(key=lambda each: (each.task, -each.score))
    if ranks:
        files.replace(out / TABLE, partial(_write, ranks))
        _draw({each: curves[each] for each in ranks}, out / PLOT)
    return ranks


def _kept(folder: Path, last: float) -> float:
    """The score of the policy that the folder holds, which may be an earlier one or the user's own.
    On a rig, the last row also includes exploration."""
    verdict = read_json(folder / "summary.json").get("verdict") or {}
    if (judged := Verdict.of(**{"ok": False} | verdict)).logged_return is not None:
        return judged.logged_estimate
    is_other = verdict.get("restored_from") is not None or verdict.get("is_improved") is False
    is_rig = read_json(folder / "config.json")["system"].get("is_single")
    earned = verdict.get("integrated_return") if is_other or is_rig else None
    return last if earned is None else earned


def table(ranks: list[Rank]) -> str:
    lines = [("task", "settings", "runs", "diverged", "IQM", "95% interval")]
    for each in ranks:
        ends = f"{each.low:.4g} to {each.high:.4g}" if each.runs > 1 else ""
        lines.append(
            (each.task, each.label, str(each.runs), str(each.diverged), f"{each.score:.4g}", ends)
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
    )


def _curve(progress: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return progress["wall_seconds"], progress[score_of(progress)]


def _write(ranks: list[Rank], file: Path) -> None:
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(field.name for field in dataclasses.fields(Rank))
        for label, task, *figures in map(dataclasses.astuple, ranks):
            writer.writerow([files.as_text(label), files.as_text(task), *figures])


def _draw(curves: dict[Rank, list[tuple[np.ndarray, np.ndarray]]], file: Path) -> None:
    tasks = list(dict.fromkeys(each.task for each in curves))[:MOST_DRAWN]
    figure = Figure(figsize=(11, 4 * len(tasks)), layout="constrained")
    for task, (ends, paths) in zip(
        tasks, figure.subplots(len(tasks), 2, squeeze=False), strict=True
    ):
        shown = [each for each in curves if each.task == task][:MOST_DRAWN]
        for place, each in enumerate(shown):
            colour = f"C{place}"
            ends.plot([each.low, each.high], [place] * 2, color=colour, linewidth=6, alpha=0.4)
            ends.plot(each.score, place, "o", color=colour)
            if runs := curves[each]:
                # Only where every seed has been measured.
                x = np.linspace(max(t[0] for t, _ in runs), min(t[-1] for t, _ in runs), 50)
                mean, *band = interval(np.array([np.interp(x, *run) for run in runs]))
                paths.plot(x, mean, color=colour)
                paths.fill_between(x, *band, color=colour, alpha=0.2, linewidth=0)
        labels = [
            each.label + f" ({each.diverged} diverged)" * bool(each.diverged) for each in shown
        ]
        ends.set_yticks(range(len(shown)), labels, parse_math=False)
        ends.set(ylim=(len(shown) - 0.5, -0.5), xlabel="final score: IQM and 95% interval")
        ends.set_title(task, parse_math=False)
        paths.set(xlabel="wall time (s)", ylabel="score of the runs that did not diverge")
    save_figure(figure, file)
