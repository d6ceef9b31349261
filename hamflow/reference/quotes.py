"""The exact optimum of a market maker, and the exact return of any way of quoting."""

import math
from collections.abc import Callable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from hamflow.problems.task import OrderFlow
from hamflow.reference.solution import Solution

STEPS = 400
"""The horizon is cut into this many steps. V is interpolated between them."""


class QuoteSolution(Solution):
    """e^(κV) solves a linear equation over the inventories, by a matrix exponential.

    A state is the inventory and the elapsed time, and an action the depths of the bid and the ask.
    The best depths are not bounded, and far from a flat inventory they are negative.
    """

    def __init__(self, flow: OrderFlow, horizon: float) -> None:
        super().__init__(0.0, error=0.0)
        self._flow, self._horizon = flow, horizon
        self._levels = torch.arange(-flow.most_inventory, flow.most_inventory + 1).double()
        fills = torch.full_like(self._levels[1:], flow.arrival_rate / math.e)
        penalties = flow.decay * flow.running_penalty * self._levels.square()
        growth = fills.diag(1) + fills.diag(-1) - penalties.diag()
        step = torch.linalg.matrix_exp(growth * horizon / STEPS).clamp(min=0).log()
        # In logarithms, because e^(κV) spans hundreds of orders of magnitude.
        logs = [-flow.decay * flow.terminal_penalty * self._levels.square()]
        for _ in range(STEPS):
            logs.append((step + logs[-1]).logsumexp(-1))
        self._table = torch.stack(logs[::-1]) / flow.decay

    def policy_return(self, policy: Callable[[Tensor], Tensor]) -> float:
        """What `policy` earns from a flat inventory, by its own linear equation."""
        flow, levels, span = self._flow, self._levels, self._horizon / STEPS
        middles = span * (torch.arange(STEPS).double() + 0.5)
        states = torch.cartesian_prod(middles, levels).flip(-1)
        depths = policy(states.float()).double()
        rates = self._fill_rates(states, depths)
        earnings = (rates * depths).sum(-1) - flow.running_penalty * states[:, 0].square()
        buying, selling = rates.reshape(STEPS, -1, 2).unbind(-1)
        # A last entry that stays at 1 carries the earnings.
        growth = torch.zeros(STEPS, len(levels) + 1, len(levels) + 1, dtype=torch.float64)
        growth[:, :-1, -1] = earnings.reshape(STEPS, -1)
        growth[:, :-1, :-1] = (
            buying[:, :-1].diag_embed(1)
            + selling[:, 1:].diag_embed(-1)
            - (buying + selling).diag_embed()
        )
        value = torch.cat([self._table[-1], torch.ones(1)])
        for step in torch.linalg.matrix_exp(growth * span).flip(0):
            value = step @ value
        return value[flow.most_inventory].item()

    def best_constant_return(self) -> float:
        """What the best quote earns that is the same on both sides and at all times."""

        def loss(depth: float) -> float:
            return -self.policy_return(lambda states: torch.full((len(states), 2), depth))

        bounds = (0.0, 10 / self._flow.decay)
        return -float(minimize_scalar(loss, bounds=bounds, options={"xatol": 0.005}).fun)

    def _fill_rates(self, state: Tensor, depths: Tensor) -> Tensor:
        has_room = state[:, :1] * state.new_tensor([1, -1]) < self._flow.most_inventory
        return self._flow.arrival_rate * torch.exp(-self._flow.decay * depths) * has_room

    def _value(self, state: Tensor) -> Tensor:
        place = torch.stack([state[:, 0] / self._levels[-1], 2 * state[:, 1] / self._horizon - 1])
        return torch.nn.functional.grid_sample(
            self._table[None, None], place.T[None, None], padding_mode="border", align_corners=True
        ).flatten()

    def _gains(self, state: Tensor) -> Tensor:
        """What a purchase and a sale add to V."""
        after = [self._value(state + state.new_tensor([change, 0])) for change in (1, -1)]
        return torch.stack(after, -1) - self._value(state)[:, None]

    def _act(self, state: Tensor) -> Tensor:
        return 1 / self._flow.decay - self._gains(state)

    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        def earned(depths: Tensor) -> Tensor:
            return (self._fill_rates(state, depths) * (depths + self._gains(state))).sum(-1)

        return earned(action) - earned(self._act(state))
