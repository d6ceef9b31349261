"""Merton's investor, who splits wealth between a stock, a bank account and consumption."""

import math

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.clocks import Uniform
from hamflow.problems.problem import Problem
from hamflow.problems.task import Market, Task

MARKET = Market(growth=0.1, volatility=0.25, interest=0.02)


def _drift(state: Tensor, action: Tensor) -> Tensor:
    allocation, consumption = action.chunk(2, -1)
    earned = MARKET.interest + allocation * (MARKET.growth - MARKET.interest)
    return earned - consumption - _diffusion(state, action).square() / 2


def _diffusion(state: Tensor, action: Tensor) -> Tensor:
    return MARKET.volatility * action[..., :1]


def _reward_rate(state: Tensor, action: Tensor) -> Tensor:
    return -1 / (action[..., 1] * state[..., 0].exp())


def _start(count: int, generator: Generator) -> Tensor:
    return (0.5 + 1.5 * torch.rand(count, 1, generator=generator)).log()


def merton() -> Task:
    """The state is log wealth. The actions are the share of wealth in the stock and the share that
    is consumed in a year. Utility is −1/consumption, and times are in years."""
    return Task(
        Problem(_drift, _diffusion, _reward_rate, _start, Box((0.0, 0.01), (2.0, 0.3))),
        MARKET,
        value_states=_start,
        return_states=_start,
        section=(torch.tensor([math.log(0.5)]), torch.tensor([math.log(2.0)])),
        section_label="log wealth",
        baseline=lambda state: state.new_tensor([0.0, 0.06]).expand(len(state), -1),
        discount_rate=0.1,
        clock=Uniform(0.05, 0.5),
        episode_duration=20.0,
        judged_clock=(0.25, 120.0),
    )
