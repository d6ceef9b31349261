"""The files of a run: JSON, CSV and safetensors, so that loading one never runs code."""

import csv
import io
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hamflow.errors import RunFolderError
from hamflow.plumbing import files

CONFIG, SUMMARY, PROGRESS = "config.json", "summary.json", "progress.csv"
WEIGHTS, STATE = "checkpoints/agent.safetensors", "checkpoints/training.safetensors"
LOCK = ".lock"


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
        with files.writing(folder):
            try:
                stack.enter_context(FileLock(folder / LOCK, timeout=0))
            except Timeout:
                raise RunFolderError(
                    f"Another process is writing {folder}. Wait for it, or stop it with Ctrl-C."
                ) from None
        if new:
            require_free(folder)
        for place in (folder, (folder / STATE).parent):
            for left_by_a_kill in place.glob(f"{files.PARTIAL}*"):
                shutil.rmtree(left_by_a_kill)
        yield folder


def empty(folder: Path) -> None:
    """Delete all in a held folder but its lock, which Windows would not let go."""
    for part in folder.iterdir():
        if part.is_dir():
            shutil.rmtree(part)
        elif part.name != LOCK:
            part.unlink()


def write_progress(folder: Path, rows: list[dict[str, Any]], *, only_last: bool = False) -> None:
    """Make progress.csv hold `rows`. With `only_last`, it already has those before the last."""
    file, columns = folder / PROGRESS, list(dict.fromkeys(name for row in rows for name in row))

    def text(lines: Iterable[Iterable[Any]]) -> bytes:
        csv.writer(stream := io.StringIO()).writerows(lines)
        return stream.getvalue().encode()

    def cells(row: dict[str, Any]) -> list[Any]:
        return [row.get(name, "nan") for name in columns]

    if only_last and len(rows) > 1 and len(rows[0]) == len(columns):
        with files.writing(file), file.open("ab", buffering=0) as stream:
            if (written := stream.write(line := text([cells(rows[-1])]))) < len(line):
                stream.truncate(stream.tell() - written)
                raise OSError("the disk took only part of a row")
    elif rows:
        whole = text([map(files.as_text, columns), *map(cells, rows)])
        files.replace(file, lambda partial: partial.write_bytes(whole))
    else:
        file.unlink(missing_ok=True)


def read_progress(folder: Path) -> dict[str, np.ndarray]:
    """The columns of progress.csv."""
    with (folder / PROGRESS).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    names = (name.removeprefix("'") for name in header)
    return dict(zip(names, np.array(rows, dtype=float).T, strict=True))


def score_of(columns: Container[str]) -> str:
    """The column of progress.csv that a run is followed by. A log has no returns, and release 0.1.0
    had another name for the mean V."""
    return next((x for x in ("mean_value", "policy_value") if x in columns), "integrated_return")


def read_status(folder: Path) -> str | None:
    """How a run ended, if it has."""
    with files.blaming(file := folder / SUMMARY):
        return files.read_json(file)["status"] if file.exists() else None
