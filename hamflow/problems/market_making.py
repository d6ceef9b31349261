"""Cartea and Jaimungal's market maker, who quotes on both sides and dislikes inventory."""

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.clocks import Uniform
from hamflow.errors import require_count, require_positive
from hamflow.problems.problem import Jump, Problem
from hamflow.problems.task import OrderFlow, Task, through_time

HORIZON = 1.0


def _flat(count: int, generator: Generator) -> Tensor:
    return torch.zeros(count, 1)


def _usual_inventory(count: int, generator: Generator) -> Tensor:
    return torch.randint(-2, 3, (count, 1), generator=generator).float()


def _nothing(inventory: Tensor, depths: Tensor) -> Tensor:
    return torch.zeros_like(inventory)


def market_making(
    running_penalty: float = 1.0, terminal_penalty: float = 0.1, most_inventory: int = 20
) -> Task:
    """The state is the inventory. The actions are the depths of the bid and of the ask, and a fill
    earns its depth."""
    require_positive("running_penalty", running_penalty, or_zero=True)
    require_positive("terminal_penalty", terminal_penalty, or_zero=True)
    require_count("most_inventory", most_inventory, least=2, most=200)
    flow = OrderFlow(140.0, 1.5, running_penalty, terminal_penalty, most_inventory)

    def fills(side: int, change: int) -> Jump:
        def rate(inventory: Tensor, depths: Tensor) -> Tensor:
            has_room = change * inventory[..., 0] < most_inventory
            return flow.arrival_rate * torch.exp(-flow.decay * depths[..., side]) * has_room

        return Jump(
            rate,
            size=lambda inventory, depths, generator: torch.full_like(inventory, change),
            reward=lambda inventory, depths: depths[..., side],
        )

    problem = Problem(
        drift=_nothing,
        diffusion=_nothing,
        reward_rate=lambda inventory, depths: -running_penalty * inventory[..., 0] ** 2,
        initial_state=_flat,
        actions=Box((0.0, 0.0), (3.0, 3.0)),
        terminal_reward=lambda inventory: -terminal_penalty * inventory[..., 0] ** 2,
        jumps=(fills(0, 1), fills(1, -1)),
    )
    return Task(
        problem,
        flow,
        value_states=through_time(_usual_inventory, HORIZON),
        return_states=_flat,
        section=(torch.tensor([-4.0, 0.0]), torch.tensor([4.0, 0.0])),
        section_label="inventory (at the start)",
        discount_rate=0.0,
        clock=Uniform(0.001, 0.01),
        horizon=HORIZON,
    )
