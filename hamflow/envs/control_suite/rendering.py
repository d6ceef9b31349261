"""From poses to pixels, through the first OpenGL backend that works.

A child process draws them. MuJoCo and PyOpenGL fix their backend when they are imported, which
here may have been with none, and a broken driver can end the process that loads it.
"""

import os
import subprocess
import sys
from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryDirectory

import mujoco
import numpy as np

from hamflow.envs.control_suite.screen import backends
from hamflow.errors import SettingError, require_known

_PAINTER = Path(__file__).with_name("painter.py")


def choose_camera(model: mujoco.MjModel, name: str | None) -> int:
    """The camera `name`. By default the first that tracks the body, or else the task's first."""
    names = [model.camera(index).name for index in range(model.ncam)]
    if name is not None:
        require_known("camera", name, names)
        return names.index(name)
    tracking = np.flatnonzero(model.cam_mode == mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM)
    # The quadruped's "global" tracks it from 17 m away.
    return next((int(index) for index in tracking if names[index] != "global"), 0)


def render(
    model: mujoco.MjModel, poses: np.ndarray, camera: int, width: int, height: int
) -> Generator[bytes]:
    """One RGB frame for each of `poses`, as it is drawn."""
    command = [sys.executable, "-P", str(_PAINTER), str(camera), str(width), str(height)]
    size, failures = width * height * 3, []
    with TemporaryDirectory() as folder:
        mujoco.mj_saveModel(model, str(Path(folder, "model.mjb")), None)
        np.save(Path(folder, "poses.npy"), poses)
        log = Path(folder, "log")
        for backend in backends():
            variables = os.environ | {"MUJOCO_GL": backend}
            variables.pop("PYOPENGL_PLATFORM", None)
            drawn = 0
            with (
                log.open("wb") as errors,
                subprocess.Popen(
                    command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=errors
                ) as child,
            ):
                assert child.stdout is not None
                while len(frame := child.stdout.read(size)) == size:
                    drawn += 1
                    yield frame
            if drawn == len(poses):
                return
            cause = _cause(log, child.returncode)
            if drawn:
                raise SettingError(
                    f"OpenGL ({backend}) stopped after {drawn} of {len(poses)} frames: {cause}."
                    " Try a smaller picture, or set MUJOCO_GL to another backend."
                )
            failures.append(f"{backend}: {cause}")
    raise SettingError(
        f"A video needs OpenGL, and no backend started ({'; '.join(failures)}). On Linux, install"
        " OSMesa (apt-get install libosmesa6) or EGL; elsewhere, the graphics driver. If MUJOCO_GL"
        " is set, unset it so that every backend is tried."
    )


def _cause(log: Path, status: int) -> str:
    """The last line of the child's first traceback, or else of all that it printed."""
    # Finalisers of a half-made context add tracebacks of their own.
    printed = log.read_text(errors="replace").split("Exception ignored")[0].strip()
    return printed.splitlines()[-1] if printed else f"exit status {status}"
