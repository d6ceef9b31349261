"""A table of best actions, because a search at every step of a simulation is slow."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from hamflow.problems import Axis
from hamflow.reference.grid import Grid

# The cells along each axis, by the number of states.
CELLS = {1: 2048, 2: 192}
# How far interpolation may miss the search at a cell's centre, as a share of the actions' width.
MOST_MISS = 0.02


class ActionTable:
    """Interpolates the search's results, and calls it in the cells where that would mislead.

    Where the best action jumps from one mode of q to another, a blend of the two may be the worst.
    """

    def __init__(
        self, axes: tuple[Axis, ...], search: Callable[[Tensor], Tensor], width: float
    ) -> None:
        self._search, self._cells = search, CELLS[len(axes)]
        self._grid = Grid(axes, (self._cells,) * len(axes))
        table = torch.from_numpy(self._grid.closed(search(self._grid.nodes())))
        sides = itertools.product((slice(-1), slice(1, None)), repeat=len(axes))
        self._corners = torch.stack([table[side].flatten() for side in sides], -1)
        self._strides = self._cells ** torch.arange(len(axes)).flip(0).double()
        lines = [
            axis.low + spacing * (torch.arange(self._cells).double() + 0.5)
            for axis, spacing in zip(axes, self._grid.spacing, strict=True)
        ]
        at_centres = search(torch.cartesian_prod(*lines).reshape(-1, len(axes)))[:, 0]
        self._misleads = (self._corners.mean(-1) - at_centres).abs() > MOST_MISS * width

    def __call__(self, state: Tensor) -> Tensor:
        """The best action in each state: `[count, 1]`."""
        position = self._grid.position(state)
        corner = position.nan_to_num().floor().clamp(max=self._cells - 1)
        cell = (corner @ self._strides).long()
        action = self._corners.index_select(0, cell)
        for share in (position - corner).T:
            below, above = action.chunk(2, -1)
            action = below.lerp(above, share[:, None])
        doubtful = self._misleads[cell]
        if doubtful.any():
            action[doubtful] = self._search(state[doubtful])
        return action
