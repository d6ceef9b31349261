"""Swinging up a noisy pendulum whose motor is too weak to lift it directly."""

import math

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.problems.problem import Problem, StateSampler
from hamflow.problems.task import Axis, Task


def _drift(state: Tensor, action: Tensor) -> Tensor:
    angle, speed = state.unbind(-1)
    return torch.stack([speed, 10 * angle.sin() + 3 * action[..., 0] - 0.3 * speed], -1)


def _diffusion(state: Tensor, action: Tensor) -> Tensor:
    return state.new_tensor([0.0, 1.0]).expand_as(state)


def _reward_rate(state: Tensor, action: Tensor) -> Tensor:
    angle, speed = state.unbind(-1)
    return 2 * (angle.cos() - 1) - 0.05 * speed.square() - 0.2 * action[..., 0].square()


def _observe(state: Tensor) -> Tensor:
    angle, speed = state.unbind(-1)
    return torch.stack([angle.cos(), angle.sin(), speed], -1)


def _any_angle(top_speed: float) -> StateSampler:
    def sample(count: int, generator: Generator) -> Tensor:
        unit = 2 * torch.rand(count, 2, generator=generator) - 1
        return unit * torch.tensor([math.pi, top_speed])

    return sample


def pendulum() -> Task:
    """The state is (θ, ω), with θ = 0 upright. An agent sees (cos θ, sin θ, ω)."""
    return Task(
        Problem(_drift, _diffusion, _reward_rate, _any_angle(7), Box((-2.0,), (2.0,)), _observe),
        (Axis(-math.pi, math.pi, periodic=True), Axis(-10.0, 10.0)),
        temperature=0.5,
        value_states=_any_angle(6),
        return_states=_any_angle(1),
        section=(torch.tensor([-math.pi, 0.0]), torch.tensor([math.pi, 0.0])),
        section_label="angle from upright (at rest)",
        value_tail=0.0,
    )
