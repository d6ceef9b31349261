"""Encoding frames as a video file. It needs `hamflow[video]`."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hamflow.errors import SettingError, import_extra, require_count, require_known
from hamflow.plumbing import files

_PALETTE = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=bayer"
_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "pix_fmt_out": "yuv420p", "output_params": ["-crf", "20"]},
    ".gif": {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", _PALETTE]},
}


@dataclass(frozen=True)
class VideoFile:
    """A video to be written. It is checked when it is made, before any frame is drawn."""

    path: Path
    width: int
    height: int
    frame_rate: int
    overwrite: bool

    def __post_init__(self) -> None:
        require_known("video format", self.path.suffix.lower(), _FORMATS)
        # Players slow down a GIF whose frames last under 20 ms.
        fastest = 50 if self.path.suffix.lower() == ".gif" else 240
        require_count("frame_rate", self.frame_rate, most=fastest)
        for name, pixels in (("width", self.width), ("height", self.height)):
            require_count(name, pixels, least=16, most=4_096)
            if pixels % 2:
                raise SettingError(f"{name} is {pixels}, which is odd. Pass an even number.")
        self._require_vacant()
        import_extra("imageio_ffmpeg", "video")

    def write(self, frames: Iterable[bytes]) -> None:
        """Encode RGB frames. The file appears only when it is whole."""
        files.replace(self.path, partial(self._encode, frames))

    def _encode(self, frames: Iterable[bytes], draft: Path) -> None:
        writer = import_extra("imageio_ffmpeg", "video").write_frames(
            str(draft),
            (self.width, self.height),
            fps=self.frame_rate,
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            **_FORMATS[draft.suffix.lower()],
        )
        with closing(writer):
            for index, frame in enumerate(frames):
                if index == 0:
                    # Started late, so that ffmpeg has nothing to say if no frame ever comes.
                    writer.send(None)
                writer.send(frame)
        self._require_vacant()

    def _require_vacant(self) -> None:
        if self.path.exists() and not self.overwrite:
            raise SettingError(
                f"{self.path} already exists. Name another file, or replace it with --overwrite"
                " (overwrite=True in Python)."
            )
