"""Gymnasium's tasks with a finite horizon, at any step and with noise."""

from hamflow.envs.gym_tasks.factory import make
from hamflow.envs.gym_tasks.table import GYM_TASKS, GymTask

__all__ = ["GYM_TASKS", "GymTask", "make"]
