"""Evenly spaced nodes on a box of states, and smooth functions through values on them."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import NdBSpline, make_interp_spline
from torch import Tensor

from hamflow.problems import Axis


@dataclass(frozen=True)
class Grid:
    """Nodes are numbered with the last axis running fastest."""

    axes: tuple[Axis, ...]
    cells: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The nodes along each axis. A periodic axis has one node for both of its ends."""
        return tuple(n + (not a.periodic) for a, n in zip(self.axes, self.cells, strict=True))

    @property
    def spacing(self) -> tuple[float, ...]:
        """The width of a cell along each axis."""
        return tuple((a.high - a.low) / n for a, n in zip(self.axes, self.cells, strict=True))

    def nodes(self) -> Tensor:
        """The state at every node: `[nodes, n]`."""
        lines = [
            axis.low + width * torch.arange(count, dtype=torch.float64)
            for axis, width, count in zip(self.axes, self.spacing, self.shape, strict=True)
        ]
        return torch.cartesian_prod(*lines).reshape(-1, len(lines))

    def neighbours(self) -> Tensor:
        """The nodes one step up each axis, then one step down each: `[nodes, 2n]`.

        A step through a wall stays where it is.
        """
        number = np.arange(np.prod(self.shape)).reshape(self.shape)
        columns = [
            number.take(np.arange(count) + step, index, mode="wrap" if axis.periodic else "clip")
            for step in (1, -1)
            for index, (axis, count) in enumerate(zip(self.axes, self.shape, strict=True))
        ]
        return torch.from_numpy(np.stack(columns, -1)).flatten(0, -2)

    def position(self, state: Tensor) -> Tensor:
        """States in cells from the low corner, wrapped or clipped into the box: `[count, n]`."""
        columns = []
        for axis, cells, column in zip(self.axes, self.cells, state.unbind(-1), strict=True):
            share = (column - axis.low) / (axis.high - axis.low)
            columns.append(cells * (share - share.floor() if axis.periodic else share.clamp(0, 1)))
        return torch.stack(columns, -1)

    def closed(self, values: Tensor) -> np.ndarray:
        """Values at the nodes as an array in which periodic axes have both of their ends."""
        padding = [(0, int(axis.periodic)) for axis in self.axes]
        return np.pad(values.numpy().reshape(self.shape), padding, mode="wrap")


class Spline:
    """The cubic spline through values at a grid's nodes."""

    def __init__(self, grid: Grid, values: Tensor) -> None:
        self.grid = grid
        knots, weights = [], grid.closed(values)
        for index, (axis, cells) in enumerate(zip(grid.axes, grid.cells, strict=True)):
            ends = "periodic" if axis.periodic else None
            line = make_interp_spline(np.arange(cells + 1), weights, bc_type=ends, axis=index)
            knots.append(line.t)
            weights = np.moveaxis(line.c, 0, index)
        self._spline = NdBSpline(tuple(knots), weights, 3)

    def __call__(self, state: Tensor) -> Tensor:
        """The value at each state: `[count]`."""
        return torch.from_numpy(self._spline(self.grid.position(state.detach()).numpy()))

    def derivatives(self, state: Tensor, order: int) -> Tensor:
        """The derivative of that order along each axis: `[count, n]`."""
        position = self.grid.position(state.detach()).numpy()
        orders = order * np.eye(len(self.grid.axes), dtype=int)
        per_cell = np.stack([self._spline(position, nu=row) for row in orders], -1)
        return torch.from_numpy(per_cell / np.power(self.grid.spacing, order))
