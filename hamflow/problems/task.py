"""A built-in problem, with all that is needed to solve it exactly and to judge an agent on it."""

from dataclasses import dataclass

from torch import Tensor

from hamflow.clocks import Clock, Uniform
from hamflow.problems.problem import Problem, StateSampler


@dataclass(frozen=True)
class LinearQuadratic:
    """dX = (AX + Ba) dt + S dW with r = −(XᵀMX + aᵀNa), as float64 matrices."""

    dynamics: Tensor
    control: Tensor
    noise: Tensor
    state_cost: Tensor
    action_cost: Tensor
    terminal_cost: Tensor | None = None
    """G, where g = −XᵀGX is paid at a horizon."""


@dataclass(frozen=True)
class Axis:
    """One side of the box on which a grid solver works. A side that is not periodic reflects."""

    low: float
    high: float
    periodic: bool = False


@dataclass(frozen=True)
class Task:
    """A problem with a known answer. Times are in seconds."""

    problem: Problem
    structure: LinearQuadratic | tuple[Axis, ...]
    """What the reference solver needs: the matrices, or a box that the paths do not leave."""
    temperature: float
    """The temperature at which the soft flow is compared."""
    value_states: StateSampler
    """Where V is compared with the reference."""
    return_states: StateSampler
    """Where the episodes that compare returns begin."""
    section: tuple[Tensor, Tensor]
    """The two ends of the line of states along which figures are drawn."""
    section_label: str
    value_tail: float = 0.01
    """The share of `value_states` left out at each end when V's range is read."""
    discount_rate: float = 0.8
    clock: Clock = Uniform(0.02, 0.1)  # noqa: RUF009 (clocks are frozen)
    episode_duration: float = 2.0
    horizon: float | None = None
    """When the problem ends, if it does. It then takes the place of `episode_duration`."""
