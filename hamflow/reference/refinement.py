"""Solving on finer and finer grids, and extrapolating, until the measured error is small."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from hamflow.actions import Box
from hamflow.errors import HamflowError, SettingError
from hamflow.problems import Axis, Task
from hamflow.reference.chain import Chain
from hamflow.reference.grid import Grid, Spline
from hamflow.reference.sampling import ActionNodes, action_nodes, coefficients, for_each

PROBES = 4096
# The largest chain takes about a gigabyte.
MOST_NODES, MOST_PAIRS = 600_000, 25_000_000
# On the first grid, by the number of states: the cells along an axis that is upwinded, those along
# an axis with central differences, and the panels of actions.
FIRST_SIZES = {1: (256, 256, 32), 2: (24, 100, 4)}


class AccuracyError(HamflowError, RuntimeError):
    """A reference that could not be computed as accurately as was asked."""


class Refined(NamedTuple):
    """V, its estimated error, and action nodes that are dense enough for that error."""

    value: Spline
    error: float
    nodes: ActionNodes


@torch.no_grad()
def refine(task: Task, axes: tuple[Axis, ...], temperature: float, tolerance: float) -> Refined:
    """Refine until the RMS error over `task.value_states` is under `tolerance` of V's range."""
    probes = task.value_states(PROBES, torch.Generator().manual_seed(0)).double()
    _require_solvable(task, axes, probes)
    tails = probes.new_tensor([task.value_tail, 1 - task.value_tail])
    estimates: list[Tensor] = []
    error = math.inf
    for value, nodes in _extrapolations(task, _levels(task, axes, probes), temperature, tolerance):
        estimates.append(value(probes))
        if len(estimates) >= 3:
            value_range = float(estimates[-1].quantile(tails).diff())
            error = remaining_error(*estimates[-3:]) / max(value_range, 1e-9)
            if error < tolerance:
                return Refined(value, error, nodes)
    reached = f"is still {error:.2g} of V's range" if error < math.inf else "cannot be measured"
    raise AccuracyError(
        f"The reference's error {reached} on the largest grids that fit, and the tolerance is"
        f" {tolerance:.2g}. Narrow the task's axes, use fewer actions, or pass a larger tolerance."
    )


def remaining_error(first: Tensor, second: Tensor, third: Tensor) -> float:
    """The RMS distance from the last of three successive estimates to their limit.

    Changes that at least halve each time add up to no more than the last one. Slower ones are
    summed as a geometric series, capped because changes near rounding error do not shrink at all.
    """
    before, last = (float(d.square().mean().sqrt()) for d in (second - first, third - second))
    if last == 0:
        return 0.0
    return last / (min(max(before / last, 1.25), 2.0) - 1)


def _extrapolations(
    task: Task, levels: Iterator[tuple[Grid, ActionNodes]], temperature: float, tolerance: float
) -> Iterator[tuple[Spline, ActionNodes]]:
    """2V − V_coarser on each level after the first. The levels halve the error, so it cancels."""
    coarser, guess = None, None
    for grid, nodes in levels:
        state = grid.nodes()
        start = state.new_zeros(len(state)) if guess is None else guess(state)
        value = Chain(task, grid, nodes, temperature).solve(start, tolerance / 10)
        change = torch.zeros_like(value)
        if coarser is not None:
            change = value - coarser(state)
            yield Spline(grid, value + change), nodes
        coarser, guess = Spline(grid, value), Spline(grid, value + change / 2)


def _levels(
    task: Task, axes: tuple[Axis, ...], probes: Tensor
) -> Iterator[tuple[Grid, ActionNodes]]:
    """Grids that each halve every source of error, for as long as they fit in memory.

    Upwinding is of first order, so its cells double. Central differences and the maximum over
    action nodes are of second order, so theirs grow by √2.
    """
    upwind_cells, central_cells, panels = FIRST_SIZES[len(axes)]
    actions = action_nodes(task.problem.actions, 4).actions
    at = coefficients(task.problem, probes[:256], for_each(probes[:256], actions))
    # What counts is the fourth grid, the first whose result can be accepted.
    spacing = probes.new_tensor(Grid(axes, (central_cells,) * len(axes)).spacing) / 2**1.5
    central = (at.drift.abs().mean((0, 1)) * spacing <= at.variance.mean((0, 1))).tolist()
    for level in itertools.count():
        growth = 2 ** (level / 2)
        cells = (round(central_cells * growth) if c else upwind_cells * 2**level for c in central)
        grid = Grid(axes, tuple(cells))
        nodes = action_nodes(task.problem.actions, round(panels * growth))
        if math.prod(grid.shape) > min(MOST_NODES, MOST_PAIRS / len(nodes.actions)):
            return
        yield grid, nodes


def _require_solvable(task: Task, axes: tuple[Axis, ...], probes: Tensor) -> None:
    states, actions = probes.shape[1], task.problem.actions
    if states not in FIRST_SIZES:
        raise SettingError(
            f"The task has {states} states, but the grid solver takes one or two."
            " Give a LinearQuadratic structure if the task has one."
        )
    if len(axes) != states:
        raise SettingError(
            f"The task has {states} state(s) and {len(axes)} Axis. Give one Axis for each state."
        )
    if isinstance(actions, Box) and actions.size > 1:
        raise SettingError(
            f"An action has {actions.size} entries, but the grid solver takes one."
            " List the actions that matter as Choices."
        )
    for index, (axis, column) in enumerate(zip(axes, probes.T, strict=True)):
        low, high = (axis.low, axis.high) if axis.periodic else map(float, column.aminmax())
        if not -math.inf < axis.low <= low < high <= axis.high < math.inf:
            raise SettingError(
                f"Axis {index} runs from {axis.low:g} to {axis.high:g}, and V is compared from"
                f" {low:.3g} to {high:.3g}. Give a finite Axis that the paths do not leave."
            )
