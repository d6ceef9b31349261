"""Exact solvers that judge a learner, and share no code with it."""

from hamflow.errors import SettingError, require_positive
from hamflow.problems import LinearQuadratic, Task
from hamflow.problems.task import Market, OrderFlow
from hamflow.reference.cole_hopf import ColeHopfSolution
from hamflow.reference.grid_solution import GridSolution
from hamflow.reference.merton import MertonSolution
from hamflow.reference.quotes import QuoteSolution
from hamflow.reference.refinement import AccuracyError, refine
from hamflow.reference.riccati import RiccatiSolution
from hamflow.reference.solution import Solution

__all__ = ["AccuracyError", "Solution", "solve"]


def solve(task: Task, temperature: float = 0.0, *, tolerance: float = 0.002) -> Solution:
    """Solve the task's HJB equation: the hard one at temperature 0, the soft one above it.

    A grid is refined until its measured error, as a share of V's range, is under `tolerance`.
    """
    require_positive("temperature", temperature, or_zero=True)
    require_positive("discount_rate", task.discount_rate, or_zero=task.horizon is not None)
    require_positive("tolerance", tolerance)
    if isinstance(task.structure, LinearQuadratic):
        return RiccatiSolution(task, task.structure, temperature)
    if isinstance(task.structure, tuple):
        if task.horizon is not None:
            raise SettingError("The grid solver takes no horizon. Remove it.")
        return GridSolution(task, temperature, refine(task, task.structure, temperature, tolerance))
    if temperature:
        raise SettingError("This task has only its hard solution. Pass temperature=0.")
    if isinstance(task.structure, Market):
        return MertonSolution(task.structure, task.discount_rate)
    assert task.horizon is not None and not task.discount_rate
    if isinstance(task.structure, OrderFlow):
        return QuoteSolution(task.structure, task.horizon)
    return ColeHopfSolution(task.horizon)
