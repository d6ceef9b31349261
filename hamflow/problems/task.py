"""A built-in problem, with all that is needed to solve it exactly and to judge an agent on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Generator, Tensor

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
class Market:
    """One stock and a bank account. Rates are per year."""

    growth: float
    volatility: float
    interest: float


@dataclass(frozen=True)
class OrderFlow:
    """Orders arrive on each side at `arrival_rate`, and fill with chance e^(−`decay` × depth)."""

    arrival_rate: float
    decay: float
    running_penalty: float
    terminal_penalty: float
    most_inventory: int


@dataclass(frozen=True)
class LogCost:
    """dX = 2a dt + √2 dW with r = −‖a‖² and g = −log((1 + ‖X‖²)/2)."""


@dataclass(frozen=True)
class Task:
    """A problem with a known answer."""

    problem: Problem
    structure: LinearQuadratic | Market | OrderFlow | LogCost | tuple[Axis, ...]
    """What the reference solver needs: a model's numbers, or a box that the paths do not leave."""
    value_states: StateSampler
    """Where V is compared with the reference. With a horizon, these and the section's ends have
    the elapsed time as their last entry."""
    return_states: StateSampler
    """Where the episodes that compare returns begin."""
    section: tuple[Tensor, Tensor]
    """The two ends of the line of states along which figures are drawn."""
    section_label: str
    temperature: float = 0.0
    """The temperature at which the soft flow is compared, or 0 where only the hard one is."""
    value_tail: float = 0.01
    """The share of `value_states` left out at each end when V's range is read."""
    discount_rate: float = 0.8
    clock: Clock = Uniform(0.02, 0.1)  # noqa: RUF009 (clocks are frozen)
    episode_duration: float = 2.0
    horizon: float | None = None
    """When the problem ends, if it does. It then takes the place of `episode_duration`."""
    baseline: Callable[[Tensor], Tensor] | None = None
    """The policy from whose return gains are counted. By default all actions are 0."""
    judged_clock: tuple[float, float] = (0.02, 8.0)
    """The hold of the episodes that compare returns and, without a horizon, their duration."""
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings that the task brings, under an algorithm's name."""


def through_time(
    states: StateSampler, horizon: float, scale: Callable[[Tensor], Tensor] = torch.ones_like
) -> StateSampler:
    """`states`, times the `scale` at evenly spread times, with those times as a last entry."""

    def sample(count: int, generator: Generator) -> Tensor:
        elapsed = torch.linspace(0, horizon, count)[:, None]
        return torch.cat([scale(elapsed) * states(count, generator), elapsed], -1)

    return sample
