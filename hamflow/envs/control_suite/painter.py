"""A script that draws `poses.npy` of `model.mjb`, and writes RGB frames to standard output.

It is run by its path and imports nothing of hamflow, so that it starts without torch.
"""

import os
import sys

import mujoco
import numpy as np


def paint(camera: int, width: int, height: int) -> None:
    """Draw the files of the working folder, with the OpenGL backend that `MUJOCO_GL` names."""
    # Whatever a driver prints must not land among the pixels.
    frames = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    model = mujoco.MjModel.from_binary_path("model.mjb")
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    data = mujoco.MjData(model)
    with frames, mujoco.Renderer(model, height, width) as renderer:
        for pose in np.load("poses.npy"):
            data.qpos[:] = pose
            mujoco.mj_fwdPosition(model, data)
            renderer.update_scene(data, camera)
            frames.write(renderer.render().tobytes())


if __name__ == "__main__":
    paint(*map(int, sys.argv[1:]))
