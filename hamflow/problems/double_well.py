"""A particle between two wells, where pushing either way is good and not pushing is bad."""

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.problems.problem import Problem
from hamflow.problems.task import Axis, Task


def _drift(state: Tensor, action: Tensor) -> Tensor:
    return state - state**3 + action


def _diffusion(state: Tensor, action: Tensor) -> Tensor:
    return torch.full_like(state, 0.5)


def _reward_rate(state: Tensor, action: Tensor) -> Tensor:
    return -((state.square() - 1).square() + (action.square() - 1).square())[..., 0]


def _start(count: int, generator: Generator) -> Tensor:
    return 4 * torch.rand(count, 1, generator=generator) - 2


def double_well() -> Task:
    """At the state 0 the Boltzmann policy has two modes, so q is far from quadratic."""
    return Task(
        Problem(_drift, _diffusion, _reward_rate, _start, Box((-1.5,), (1.5,))),
        (Axis(-3.0, 3.0),),
        temperature=0.2,
        value_states=_start,
        return_states=_start,
        section=(torch.tensor([-2.0]), torch.tensor([2.0])),
        section_label="position",
    )
