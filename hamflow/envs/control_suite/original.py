"""A task as dm_control defines it: the source of every model, reset and default."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from dm_control import suite
from dm_control.suite import common

from hamflow.actions import Box
from hamflow.envs.physics import Silence
from hamflow.errors import SettingError

_SKY = "./common/skybox.xml"
_SMALL_SKY = b"""<mujoco><asset><texture name="skybox" type="skybox" builtin="gradient"
    rgb1=".4 .6 .8" rgb2="0 0 0" width="32" height="32"/></asset></mujoco>"""


@dataclass(frozen=True)
class Original:
    """dm_control's `Physics` and `Task`, with its control step and time limit in seconds."""

    physics: Any
    task: Any
    actions: Box
    control_step: float
    time_limit: float

    def copy(self) -> "Original":
        """One with its own state. The model, 61 MB for the dog, is shared wherever it can be."""
        physics = self.physics.copy(share_model=not self._resets_vary_model)
        return replace(self, physics=physics, task=copy.deepcopy(self.task))

    def restart(self, seed: int) -> None:
        """Begin the episode that dm_control begins when it is loaded with `seed`."""
        self.task.random.seed(seed)
        with self.physics.reset_context():
            self.task.initialize_episode(self.physics)

    def observation(self) -> np.ndarray:
        """The task's observations as one vector, in its own order."""
        return np.concatenate(list(self.task.get_observation(self.physics).values()), axis=None)

    def reward_rate(self) -> float:
        """The task's reward in the present state, under the present controls."""
        return self.task.get_reward(self.physics)

    @cached_property
    def _resets_vary_model(self) -> bool:
        """Whether episodes differ in the model itself, as when a target is placed at random."""
        model = self.physics.model.ptr
        saved = np.zeros((2, mujoco.mj_sizeModel(model)), dtype=np.uint8)
        for seed, buffer in enumerate(saved):
            self.restart(seed)
            mujoco.mj_saveModel(model, None, buffer)
        return not np.array_equal(*saved)


def load(name: str) -> Original:
    """The task `domain-task`."""
    domain, task = name.split("-")
    builder = import_module(f"{suite.__name__}.{domain}").SUITE[task]
    with _plain_loading():
        env = builder(random=0)
    physics, bounds = env.physics, env.action_spec()
    if not physics.model.actuator_ctrllimited.all():
        raise SettingError(
            f"{name} has unbounded actions, but the Hamiltonian is taken over a bounded set."
            " For a linear-quadratic task, use 'lq'."
        )
    # quadruped-escape asks for rendering contexts at each reset, which would create them.
    physics.__class__ = type("Physics", (type(physics),), {"contexts": None})
    actions = Box(tuple(bounds.minimum.tolist()), tuple(bounds.maximum.tolist()))
    time_limit = inspect.signature(builder).parameters["time_limit"].default
    return Original(physics, env.task, actions, env.control_timestep(), float(time_limit))


@contextmanager
def _plain_loading() -> Iterator[None]:
    """Shrink the sky, 11 MB in every copy of a model, and hide notices about dm_control's XML."""
    sky = common.ASSETS[_SKY]
    common.ASSETS[_SKY] = _SMALL_SKY
    try:
        with Silence():
            yield
    finally:
        common.ASSETS[_SKY] = sky
