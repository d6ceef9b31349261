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

_COMMON = {"discount_rate": 0.8}
_ROBOT = _COMMON | {"updates": 20_000, "evaluations": 5}
TRAINING: dict[str, dict[str, Any]] = {
    "Pendulum-v1": _COMMON | {"simulated_time": 5_000, "updates": 6_000},
    "HalfCheetah-v5": _ROBOT
    | {"simulated_time": 12_800, "random_time": 1_000, "lanes": 16, "correlation_time": 0.015},
    "Hopper-v5": _ROBOT | {"simulated_time": 2_048, "lanes": 32, "shortest_episode": 0.5},
    "Walker2d-v5": _ROBOT
    | {"simulated_time": 1_536, "lanes": 32, "discount_rate": 1.5, "response_time": 0.02},
}
"""The settings that each task brings. The budget and its part of uniform actions are times, so that
they are the same at any step. Without that part, or with exploration that keeps its direction for
long, the cheetah settles on a slow gait. A fall does not end the hopper's episode, so training cuts
most of them short."""
