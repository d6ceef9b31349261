"""Reading the files of a run, and writing figures."""

import csv
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hamflow.errors import RunFolderError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def read_status(folder: Path) -> str | None:
    """How a run ended, if it has."""
    file = folder / "summary.json"
    return read_json(file)["status"] if file.exists() else None


def read_progress(folder: Path) -> dict[str, np.ndarray]:
    """The columns of progress.csv."""
    with (folder / "progress.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows, dtype=float).T, strict=True))


def save_figure(figure: "Figure", file: Path) -> None:
    try:
        figure.savefig(file, dpi=110)
    except (OSError, ValueError) as error:
        raise RunFolderError(f"Cannot write {file} ({error}). Choose another file.") from error
