"""Writing files whole or not at all, and explaining those that cannot be read."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from hamflow.errors import RunFolderError

PARTIAL = ".hamflow-partial-"
"""How the names of folders for unfinished files begin."""
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def replace(path: Path, fill: Callable[[Path], object]) -> None:
    """Have `fill` write a file that takes the place of `path` only once all of it is on disk."""
    # A folder, because safetensors adds a temporary file of its own, which a kill would leave.
    partial = path.with_name(PARTIAL + uuid.uuid4().hex[:8]) / path.name
    with writing(path):
        partial.parent.mkdir(parents=True)
        try:
            partial.touch()
            usual_mode = partial.stat().st_mode
            fill(partial)
            # safetensors lets only the owner read its files.
            partial.chmod(usual_mode)
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            shutil.rmtree(partial.parent, ignore_errors=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=2, default=lambda x: x.item()) + "\n"
    replace(path, lambda partial: partial.write_text(text, encoding="utf-8"))


def read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def as_text(cell: str) -> str:
    """A cell that a spreadsheet cannot take for a formula. Remove one leading ' to undo it."""
    return "'" * cell.startswith(tuple("=+-@\t\r'")) + cell


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write `path`."""
    try:
        yield
    except RunFolderError:
        raise
    except (OSError, SafetensorError) as error:
        raise RunFolderError(
            f"Cannot write {path} ({error}). What was saved before is intact. Make room on the disk"
            " or allow writing there, and try again. A run that had begun goes on with hamflow"
            " resume."
        ) from error


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report a failure to make sense of `path` as damage to it."""
    try:
        yield
    except RunFolderError:
        raise
    except (*_DAMAGE, SafetensorError) as error:
        raise RunFolderError(
            f"{path} is missing or damaged ({error!r}). Restore it from a copy."
        ) from error
