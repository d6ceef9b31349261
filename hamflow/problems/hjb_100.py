"""Han, Jentzen and E's control problem in 100 dimensions."""

import math

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.problems.problem import Problem
from hamflow.problems.task import LogCost, Task, through_time

STATES, HORIZON = 100, 1.0
BOUND = 0.25
"""The problem has no bounds. These are over 15 deviations of an optimal action."""
PICARD = {
    "generator": True,
    "direct": True,
    "probes": 6,
    "decisions": 1_500_000,
    "updates": 12_000,
    "batch_size": 512,
    "lanes": 512,
    "width": 16,
    "depth": 2,
    "learning_rate": 1.5e-3,
    "weight_decay": 0.05,
    "polyak_rate": 0.1,
    "random_share": 0.8,
    "exploration_noise": 0.1,
    "evaluations": 5,
}
"""The noise of a transition is some 30 times what an action changes, so q takes the generator."""


def _origin(count: int, generator: Generator) -> Tensor:
    return torch.zeros(count, STATES)


def _normal(count: int, generator: Generator) -> Tensor:
    return torch.randn(count, STATES, generator=generator)


def hjb_100() -> Task:
    """dX = 2a dt + √2 dW from 0, at the cost ∫‖a‖² dt + log((1 + ‖X‖²)/2) at the horizon."""
    problem = Problem(
        drift=lambda state, action: 2 * action,
        diffusion=lambda state, action: torch.full_like(state, math.sqrt(2)),
        reward_rate=lambda state, action: -action.square().sum(-1),
        initial_state=_origin,
        actions=Box((-BOUND,) * STATES, (BOUND,) * STATES),
        terminal_reward=lambda state: -((1 + state.square().sum(-1)) / 2).log(),
    )
    axes = torch.eye(STATES + 1)
    # Half-way, paths are about 10 from the origin.
    middle = HORIZON / 2 * axes[-1] + axes[1:-1].sum(0)
    return Task(
        problem,
        LogCost(),
        value_states=through_time(_normal, HORIZON, lambda elapsed: (2 * elapsed).sqrt()),
        return_states=_origin,
        section=(middle - 3 * axes[0], middle + 3 * axes[0]),
        section_label="first state (half-way, the others at 1)",
        discount_rate=0.0,
        horizon=HORIZON,
        tuned={"picard": PICARD},
    )
