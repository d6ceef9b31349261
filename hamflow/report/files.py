"""Reading the files of a run."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def read_progress(folder: Path) -> dict[str, np.ndarray]:
    """The columns of progress.csv."""
    with (folder / "progress.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows, dtype=float).T, strict=True))
