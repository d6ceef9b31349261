"""Control problems, and the built-in tasks that have a known answer."""

from collections.abc import Callable

from hamflow.problems.double_well import double_well
from hamflow.problems.execution import execution
from hamflow.problems.hjb_100 import hjb_100
from hamflow.problems.lq import lq
from hamflow.problems.market_making import market_making
from hamflow.problems.merton import merton
from hamflow.problems.pendulum import pendulum
from hamflow.problems.problem import Jump, Problem
from hamflow.problems.task import Axis, LinearQuadratic, Task

TASKS: dict[str, Callable[..., Task]] = {
    "lq": lq,
    "pendulum": pendulum,
    "double-well": double_well,
    "merton": merton,
    "execution": execution,
    "market-making": market_making,
    "hjb-100": hjb_100,
}

__all__ = [
    "TASKS",
    "Axis",
    "Jump",
    "LinearQuadratic",
    "Problem",
    "Task",
    "double_well",
    "lq",
    "pendulum",
]
