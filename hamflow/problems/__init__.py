"""Control problems, and the built-in tasks that have a known answer."""

from collections.abc import Callable

from hamflow.problems.double_well import double_well
from hamflow.problems.lq import lq
from hamflow.problems.pendulum import pendulum
from hamflow.problems.problem import Problem
from hamflow.problems.task import Axis, LinearQuadratic, Task

TASKS: dict[str, Callable[..., Task]] = {"lq": lq, "pendulum": pendulum, "double-well": double_well}

__all__ = ["TASKS", "Axis", "LinearQuadratic", "Problem", "Task", "double_well", "lq", "pendulum"]
