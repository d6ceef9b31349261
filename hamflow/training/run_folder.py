"""The files of a run: JSON, CSV and safetensors, so that loading one never runs code."""

import csv
import dataclasses
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hamflow.errors import RunFolderError
from hamflow.training import archive
from hamflow.training.agent import Agent
from hamflow.training.saving import CONFIG, SUMMARY, WEIGHTS, write_config, write_weights

PROGRESS = "progress.csv"
STATE = "checkpoints/training.safetensors"


def new_path(name: str) -> Path:
    """A path under runs/ that tells when the run began."""
    return Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}"


def require_free(folder: str | Path, *names: str) -> None:
    """Refuse a folder that holds a run, or any of `names`."""
    for name in (CONFIG, PROGRESS, SUMMARY, *names):
        if Path(folder, name).exists():
            unfinished = Path(folder, STATE).exists()
            raise RunFolderError(
                f"{folder} already holds {name}, and a run is never overwritten. Choose another"
                f" folder, or {'go on with hamflow resume' if unfinished else 'delete this one'}."
            )


def claim(folder: str | Path, *names: str) -> Path:
    """Make `folder`, unless it already holds a run or any of `names`."""
    require_free(folder := Path(folder), *names)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunFolderError(f"Cannot make {folder} ({error}). Choose another folder.") from error
    return folder


@contextmanager
def held(folder: str | Path, *, new: bool) -> Iterator[Path]:
    """Be the only writer of `folder`. The system lets go of it when a process is killed."""
    # A run begins with its training state, so weights without that are what is left of another.
    leftovers = () if Path(folder, STATE).exists() else (WEIGHTS,)
    folder = claim(folder, *leftovers) if new else Path(folder)
    with ExitStack() as stack:
        with archive.writing(folder):
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise RunFolderError(
                    f"Another process is writing {folder}. Wait for it, or stop it with Ctrl-C."
                ) from None
        if new:
            require_free(folder)
        for place in (folder, (folder / STATE).parent):
            for left_by_a_kill in place.glob(f"{archive.PARTIAL}*"):
                shutil.rmtree(left_by_a_kill)
        yield folder


def save_agent(agent: Agent, folder: str | Path) -> None:
    """Write what `hamflow.load` reads to a new folder."""
    with held(folder, new=True) as path:
        write_weights(path, agent)
        write_config(path, agent, verdict=agent.verdict and dataclasses.asdict(agent.verdict))


def write_progress(folder: Path, rows: list[dict[str, Any]], *, only_last: bool = False) -> None:
    """Make progress.csv hold `rows`. With `only_last`, it already has those before the last."""

    def put(path: Path, mode: str, columns: list[str], part: list[dict[str, Any]]) -> None:
        with path.open(mode, newline="", encoding="utf-8") as file:
            table = csv.DictWriter(file, columns, restval="nan")
            if mode == "w":
                table.writeheader()
            table.writerows(part)

    if only_last and len(rows) > 1 and all(list(row) == list(rows[-1]) for row in rows):
        with archive.writing(folder / PROGRESS):
            put(folder / PROGRESS, "a", list(rows[-1]), rows[-1:])
    elif rows:
        columns = list(dict.fromkeys(column for row in rows for column in row))
        archive.replace(folder / PROGRESS, lambda partial: put(partial, "w", columns, rows))
    else:
        (folder / PROGRESS).unlink(missing_ok=True)
