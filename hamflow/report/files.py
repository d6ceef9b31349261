"""Writing figures."""

from pathlib import Path

from matplotlib.figure import Figure

from hamflow.errors import SettingError
from hamflow.plumbing import files


def save_figure(figure: Figure, file: Path) -> None:
    kind = file.suffix[1:] or "png"
    try:
        files.replace(file, lambda partial: figure.savefig(partial, format=kind, dpi=110))
    except ValueError as error:
        raise SettingError(f"Cannot write {file} ({error}). Choose another file.") from error
