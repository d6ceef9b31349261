"""The files inside a zip or a gzip, within a limit on how much they may unpack to."""

import gzip
import zipfile
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

from hamflow.errors import SettingError
from hamflow.tables.table import MOST_BYTES

MOST_GROWTH, ALWAYS_ALLOWED = 100, 2**26
"""A file may unpack to this many times its size, or to this many bytes."""
MOST_FILES = 1_000


def unpacked(path: Path, origin: str, suffixes: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
    """Each file with one of the `suffixes` and its name in messages. It lasts until the next."""
    with TemporaryDirectory() as folder:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                yield _copy(file, Path(folder, path.stem), path, origin), origin
            return
        with opened_zip(path, origin) as archive:
            for member in archive.infolist():
                name = PurePosixPath(member.filename)
                # macOS adds a hidden twin of each file.
                if name.suffix.lower() in suffixes and not name.name.startswith("."):
                    with archive.open(member) as entry:
                        copy = _copy(entry, Path(folder, f"table{name.suffix}"), path, origin)
                    yield copy, f"{name} in {origin}"


def opened_zip(path: Path, origin: str) -> zipfile.ZipFile:
    """It never gives more of a member than the size that is checked here."""
    archive = zipfile.ZipFile(path)
    try:
        _require_size(sum(member.file_size for member in archive.infolist()), path, origin)
        if len(archive.infolist()) > MOST_FILES:
            raise SettingError(f"{origin} holds over {MOST_FILES:,} files. Pass some of them.")
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise SettingError(f"{origin} has a password. Unpack it, and pass its files.")
    except SettingError:
        archive.close()
        raise
    return archive


def _copy(file: IO[bytes] | BufferedIOBase, target: Path, packed: Path, origin: str) -> Path:
    with target.open("wb") as copy:
        while block := file.read(2**20):
            _require_size(copy.tell() + len(block), packed, origin)
            copy.write(block)
    return target


def _require_size(size: int, packed: Path, origin: str) -> None:
    limit = min(MOST_BYTES, max(ALWAYS_ALLOWED, MOST_GROWTH * packed.stat().st_size))
    if size > limit:
        raise SettingError(
            f"{origin} unpacks to over {limit >> 20:,} MiB, the limit for a file of its size. If"
            " you trust it, unpack it or save it as CSV, and pass that."
        )
