"""The probability of an action whose discrete entries a policy draws as continuous columns."""

from collections.abc import Callable

import torch
from torch import Tensor

from hamflow.actions import Box

LogDensity = Callable[[Tensor, Tensor], Tensor]
NODES, REACH = 256, 7.0
"""A column is integrated at so many nodes, evenly spaced before a tanh from −REACH to REACH."""
ROWS_AT_ONCE = 16


def decoded_log_prob(density: LogDensity, box: Box, observation: Tensor, action: Tensor) -> Tensor:
    """The log-probability of the discrete entries, plus the log-density of the continuous ones.

    `density` is integrated over all the rows that decode as `action` does, one column at a time.
    That is right for an actor, whose columns are independent, and for a single discrete column.
    """
    if not len(action):
        return density(observation, action)
    pairs = zip(observation.split(ROWS_AT_ONCE), action.split(ROWS_AT_ONCE), strict=True)
    return torch.cat([_integrated(density, box, *pair) for pair in pairs])


def _integrated(density: LogDensity, box: Box, observation: Tensor, action: Tensor) -> Tensor:
    assert box.form is not None
    here = density(observation, action)
    # Shares of a column's range: the edges of the intervals, and between them their nodes.
    shares = (torch.linspace(-REACH, REACH, 2 * NODES + 1, dtype=torch.float64).tanh() + 1) / 2
    shares = shares.to(action.device).expand(len(action), -1)

    def log_masses(column: int, cell: Tensor | None = None) -> Tensor:
        """The mass of each interval along a column, over the density at `action`."""
        points = box.low[column] + (box.high[column] - box.low[column]) * shares
        edges, nodes = points[:, ::2], points[:, 1::2]
        if cell is not None:
            edges = torch.cat([cell, edges[:, 1:-1], cell + 1], 1).clamp(cell, cell + 1)
            is_inside = (edges[:, :-1] < nodes) & (nodes < edges[:, 1:])
            nodes = torch.where(is_inside, nodes, (edges[:, :-1] + edges[:, 1:]) / 2)
        moved = action.repeat_interleave(NODES, 0)
        moved[:, column] = nodes.flatten()
        along = density(observation.repeat_interleave(NODES, 0), moved).reshape(-1, NODES)
        return along - here[:, None] + edges.diff().log()

    total = here.double()
    for part, _, _, columns in box.form.free_entries():
        own = action[:, columns.start : columns.stop]
        if len(columns) > 1:
            masses = torch.stack([log_masses(column) for column in columns], 1)
            # Up to a node, which lies halfway through its interval.
            below = masses.logcumsumexp(-1)
            below = below + torch.log1p(-(masses - below).exp() / 2)
            is_chosen = own == own.amax(1, keepdim=True)
            total = total + torch.where(is_chosen[..., None], masses, below).sum(1).logsumexp(-1)
        elif part.is_discrete:
            total = total + log_masses(columns.start, own.double().floor()).logsumexp(-1)
    return torch.where(here > -torch.inf, total.to(here.dtype), here)
