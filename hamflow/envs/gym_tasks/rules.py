"""The constants of Gymnasium's planar robots, whose `qpos` begins with x, height and pitch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Rules:
    """The reward rate is the forward velocity, plus 1 while `healthy`, less the control cost."""

    file: str
    control_cost: float
    start_spread: float
    """The half-width of uniform noise on the starting positions and velocities."""
    normal_start_velocity: bool = False
    """Whether the velocities are instead normal, with that deviation."""
    top_observed_speed: float = math.inf
    healthy: Callable[[np.ndarray], np.ndarray] | None = None
    """A function of each lane's `qpos` and `qvel`, side by side."""


def _hopper_is_healthy(state: np.ndarray) -> np.ndarray:
    size = np.abs(state[:, 2:])
    return (state[:, 1] > 0.7) & (size[:, 0] < 0.2) & (size.max(1) < 100)


def _walker_is_healthy(state: np.ndarray) -> np.ndarray:
    return (state[:, 1] > 0.8) & (state[:, 1] < 2.0) & (np.abs(state[:, 2]) < 1.0)


RULES = {
    "HalfCheetah-v5": Rules("half_cheetah.xml", 0.1, 0.1, normal_start_velocity=True),
    "Hopper-v5": Rules("hopper.xml", 1e-3, 5e-3, False, 10.0, _hopper_is_healthy),
    "Walker2d-v5": Rules("walker2d_v5.xml", 1e-3, 5e-3, False, 10.0, _walker_is_healthy),
}
