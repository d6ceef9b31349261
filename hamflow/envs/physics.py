"""What simulators with a physics step share. Arrays are `[lanes, …]` and times are in seconds.

MuJoCo is imported only where it is needed, because not every such simulator uses it.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.errors import DivergenceError

HUGE = 1e10
"""The size from which MuJoCo calls a number bad, its `mjMAXVAL`."""


def clamp_to(actions: Box) -> Callable[[Tensor], np.ndarray]:
    """The function that turns actions into float64 controls within the bounds. NaN stays NaN."""
    low, high = np.array([actions.low, actions.high])
    return lambda action: np.minimum(np.maximum(action.double().numpy(), low), high)


def whole_steps(duration: np.ndarray, physics_step: float, left: np.ndarray) -> np.ndarray:
    """The number of physics steps nearest to each duration: at most `left`, and at least one."""
    return np.maximum(np.minimum(np.rint(duration / physics_step), left), 1).astype(np.int64)


def step_batch(batch: Any, steps: np.ndarray, stage: int = 0) -> None:
    """Take each lane's number of steps, maybe none, in a MuJoCo `Batch`, which takes one number."""
    counts = set(steps.tolist())
    for count in counts - {0}:
        batch.step(None if len(counts) == 1 else steps == count, count, stage)


def diffusion_deviation(noise: float, physics_step: float) -> float:
    """The deviation of a force whose impulse over one step has variance σ² × step, as σ dW has."""
    return noise / math.sqrt(physics_step)


def pushes(
    steps: np.ndarray, force: np.ndarray, deviation: float, generator: Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split each lane's `steps` into (steps, force) pairs, with fresh noise at every step."""
    if not deviation:
        yield steps, force
        return
    for taken in range(steps.max()):
        noise = torch.randn(force.shape, generator=generator).numpy()
        yield (steps > taken).astype(np.int64), force + deviation * noise


class Silence:
    """A context in which MuJoCo counts its warnings, but prints none and writes no log file."""

    def __init__(self) -> None:
        import mujoco

        self._get, self._set = mujoco.get_mju_user_warning, mujoco.set_mju_user_warning

    def __enter__(self) -> None:
        self._handler = self._get()
        self._set(lambda message: None)

    def __exit__(self, *error: object) -> None:
        self._set(self._handler)


def require_sound(
    readings: tuple[np.ndarray, ...],
    warnings: np.ndarray | None,
    start: np.ndarray,
    control: np.ndarray,
    physics_step: float,
    suspects: str,
) -> None:
    """Refuse a hold from the times `start` that left a warning, or a huge or NaN reading.

    `warnings` counts each `mjtWarning`, and `suspects` names what else a user could lower.
    """
    # MuJoCo answers divergence by resetting the lane, so what follows looks plausible. Its
    # time would not show a reset in an episode's first step, but its warnings do.
    sizes = np.abs(np.column_stack(readings))
    if sizes.max() < HUGE and (warnings is None or not np.count_nonzero(warnings)):
        return
    warned = np.zeros((len(sizes), 0)) if warnings is None else warnings
    lane = int(np.argmax(warned.any(1) | ~(sizes.max(1) < HUGE)))
    cause = "an observation or a reward is huge or not finite"
    if warned[lane].any():
        import mujoco

        kinds = np.flatnonzero(warned[lane]).tolist()
        cause = ", ".join(mujoco.mjtWarning(kind).name for kind in kinds)
    raise DivergenceError(
        f"Lane {lane} diverged ({cause}) in the hold from time {start[lane]:.6g} of its episode,"
        f" under action {control[lane].round(4).tolist()}. The transition was not stored. Check"
        f" that the action is finite; if it is, lower physics_step (now {physics_step:.3g}),"
        f" {suspects}."
    )
