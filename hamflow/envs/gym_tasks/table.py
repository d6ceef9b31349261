"""Each task's steps, noise, horizon and training defaults. Times are in seconds."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class GymTask:
    """A task's usual setting is `usual_step`; its hard one is `small_step` with `hard_noise`."""

    usual_step: float
    """Gymnasium's time between decisions."""
    physics_step: float
    """Gymnasium's integration step."""
    small_step: float
    hard_noise: float
    horizon: float


GYM_TASKS = {
    "Pendulum-v1": GymTask(0.05, 0.05, small_step=0.005, hard_noise=1.0, horizon=10.0),
    "HalfCheetah-v5": GymTask(0.05, 0.01, small_step=0.005, hard_noise=1.0, horizon=50.0),
    "Hopper-v5": GymTask(0.008, 0.002, small_step=0.0008, hard_noise=0.1, horizon=8.0),
    "Walker2d-v5": GymTask(0.008, 0.002, small_step=0.0004, hard_noise=1.0, horizon=8.0),
}

TRAINING: dict[str, dict[str, Any]] = {
    "Pendulum-v1": {"discount_rate": 0.8},
    "HalfCheetah-v5": {"discount_rate": 0.8},
    "Hopper-v5": {"discount_rate": 0.8},
    "Walker2d-v5": {"discount_rate": 0.8},
}
"""The settings that each task brings to `hamflow.train`."""
