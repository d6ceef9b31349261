"""Learning curves over seeds."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from hamflow.errors import RunFolderError, require_known
from hamflow.plumbing.files import read_json
from hamflow.report.files import save_figure
from hamflow.runs.run_folder import read_progress, score_of

AXES = {"decisions": "decisions", "updates": "updates", "wall_seconds": "wall time (s)"}


def draw(folders: list[Path], column: str | None, out: Path) -> None:
    """Plot the mean of `column` with its 95% t-interval, pooling runs that differ only by seed."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    groups = _groups(folders)
    every = [run for runs in groups.values() for run in runs]
    from_logs = all("logged_value" in run for run in every)
    work = "updates" if from_logs else "decisions"
    column = column or (score_of(every[0]) if from_logs else "integrated_return")
    panels = dict(zip((work, "wall_seconds"), figure.subplots(1, 2, sharey=True), strict=True))
    for label, runs in groups.items():
        for run in runs:
            require_known("column", column, run)
        for name, axes in panels.items():
            # Only where every seed has been measured.
            x = np.linspace(max(r[name][0] for r in runs), min(r[name][-1] for r in runs), 200)
            curves = np.array([np.interp(x, run[name], run[column]) for run in runs])
            mean = curves.mean(0)
            (line,) = axes.plot(x, mean, label=f"{label} (n = {len(runs)})".replace("$", r"\$"))
            if len(runs) > 1:
                reach = stats.t.ppf(0.975, len(runs) - 1) * stats.sem(curves)
                axes.fill_between(x, mean - reach, mean + reach, color=line.get_color(), alpha=0.2)
            axes.set_xlabel(AXES[name])
    panels[work].set_ylabel(column, parse_math=False)
    panels[work].legend(frameon=False)
    save_figure(figure, out)


def _groups(folders: list[Path]) -> dict[str, list[dict[str, np.ndarray]]]:
    """The progress of each run, under a label that names what sets its group apart."""
    runs = []
    for folder in folders:
        try:
            runs.append((_description(read_json(folder / "config.json")), read_progress(folder)))
        except (OSError, ValueError, LookupError) as error:
            raise RunFolderError(
                f"Cannot read the run in {folder} ({error!r}). Pass folders that hold config.json"
                " and progress.csv."
            ) from error
    groups = defaultdict(list)
    for own, progress in runs:
        kind = (own["algorithm"], own["name"])
        kin = [other for other, _ in runs if (other["algorithm"], other["name"]) == kind]
        apart = [f"{k}={v}" for k, v in own.items() if any(other.get(k) != v for other in kin)]
        groups[", ".join([" on ".join(filter(None, kind)), *apart])].append(progress)
    return groups


def _description(config: dict[str, Any]) -> dict[str, Any]:
    """What the user chose. Settings that follow from measured scales differ from seed to seed."""
    chosen = {name: value for name, value in config["chosen"].items() if name != "seed"}
    return {"algorithm": config["algorithm"], **config["environment"], **chosen}
