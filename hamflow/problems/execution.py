"""Almgren and Chriss's seller, who weighs the cost of haste against the risk of holding."""

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.clocks import Uniform
from hamflow.problems.problem import Problem
from hamflow.problems.task import LinearQuadratic, Task, through_time

IMPACT, RISK, LEFTOVER = 0.1, 0.5, 10.0
HORIZON = 1.0


def _start(count: int, generator: Generator) -> Tensor:
    return 0.5 + torch.rand(count, 1, generator=generator)


def _evenly(timed: Tensor) -> Tensor:
    return timed[:, :1] / (HORIZON - timed[:, 1:])


def execution() -> Task:
    """The state is the inventory, and the action the speed at which it is sold."""
    problem = Problem(
        drift=lambda inventory, speed: -speed,
        diffusion=lambda inventory, speed: torch.zeros_like(inventory),
        reward_rate=lambda inventory, speed: -(IMPACT * speed**2 + RISK * inventory**2)[..., 0],
        initial_state=_start,
        actions=Box((-10.0,), (10.0,)),
        terminal_reward=lambda inventory: -LEFTOVER * inventory[..., 0] ** 2,
        reward_noise=lambda inventory, speed: 0.3 * inventory[..., 0],
    )
    numbers = torch.tensor([0, -1, 0, RISK, IMPACT, LEFTOVER], dtype=torch.float64)
    return Task(
        problem,
        LinearQuadratic(*numbers.reshape(-1, 1, 1)),
        value_states=through_time(_start, HORIZON, lambda elapsed: 1 - elapsed / HORIZON),
        return_states=_start,
        section=(torch.tensor([0.5, 0.0]), torch.tensor([1.5, 0.0])),
        section_label="inventory (at the start)",
        baseline=_evenly,
        discount_rate=0.0,
        clock=Uniform(0.005, 0.05),
        horizon=HORIZON,
    )
