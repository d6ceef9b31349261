"""A linear system with a quadratic cost, in any dimension."""

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.errors import require_count, require_positive
from hamflow.problems.problem import Problem
from hamflow.problems.task import LinearQuadratic, Task, through_time

NOISE = 0.6
ACTION_COST = 0.5


def lq(states: int = 1, horizon: float | None = None) -> Task:
    """A damped chain of `states` coupled states, every second one driven by an action.

    With a `horizon`, it ends then and pays −‖x‖².
    """
    require_count("states", states, most=1_000)
    if horizon is not None:
        require_positive("horizon", horizon)
    identity = torch.eye(states, dtype=torch.float64)
    above = torch.ones(states - 1, dtype=torch.float64).diag(1)
    dynamics, control = above - above.T - 0.5 * identity, identity[:, ::2]
    size = control.shape[1]

    def drift(state: Tensor, action: Tensor) -> Tensor:
        return state @ dynamics.T.to(state) + action @ control.T.to(state)

    def diffusion(state: Tensor, action: Tensor) -> Tensor:
        return torch.full_like(state, NOISE)

    def reward_rate(state: Tensor, action: Tensor) -> Tensor:
        return -(state.square().sum(-1) + ACTION_COST * action.square().sum(-1))

    def start(count: int, generator: Generator) -> Tensor:
        return torch.randn(count, states, generator=generator)

    def terminal_reward(state: Tensor) -> Tensor:
        return -state.square().sum(-1)

    box, costs = Box((-5.0,) * size, (5.0,) * size), ACTION_COST * identity[:size, :size]
    ending, ending_cost = (terminal_reward, identity) if horizon else (None, None)
    first_axis = torch.eye(states + bool(horizon), dtype=torch.float64)[0]
    return Task(
        Problem(drift, diffusion, reward_rate, start, box, terminal_reward=ending),
        LinearQuadratic(dynamics, control, NOISE * identity, identity, costs, ending_cost),
        horizon=horizon,
        temperature=0.2,
        value_states=through_time(start, horizon) if horizon else start,
        return_states=start,
        section=(-2.5 * first_axis, 2.5 * first_axis),
        section_label="first state" if states == 1 else "first state (the others at 0)",
    )
