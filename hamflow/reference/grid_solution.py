"""q and the optimal policy, derived from a V that was solved on a grid."""

from functools import cached_property

import torch
from torch import Tensor

from hamflow.actions import Choices
from hamflow.problems import Task
from hamflow.reference.action_table import ActionTable
from hamflow.reference.refinement import Refined
from hamflow.reference.sampling import action_nodes, batches, coefficients, for_each
from hamflow.reference.solution import Solution

# Each zoom searches between the best action's neighbours, with a quarter of the spacing.
ZOOMS, ZOOM_OFFSETS = 4, torch.linspace(-1, 1, 9, dtype=torch.float64)[:, None]
DENSITY_PANELS = 64


class GridSolution(Solution):
    """Beyond a wall of the grid, V and its derivatives are those at the wall."""

    def __init__(self, task: Task, temperature: float, refined: Refined) -> None:
        super().__init__(temperature, refined.error)
        self._problem, self._discount_rate = task.problem, task.discount_rate
        self._spline, self._actions = refined.value, refined.nodes.actions

    def _value(self, state: Tensor) -> Tensor:
        return self._spline(state)

    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        gain = self._gains(state, self._derivatives(state), action[:, None])[:, 0]
        return gain - self._discount_rate * self._spline(state)

    def _log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        # H(V) is zero only to within the grid's error, so the density is normalised afresh.
        actions, weights = action_nodes(self._problem.actions, DENSITY_PANELS)
        derivatives = self._derivatives(state)
        log_prob = self._gains(state, derivatives, action[:, None])[:, 0] / self.temperature
        for rows in batches(len(state), len(actions)):
            gains = self._gains(state[rows], derivatives[rows], for_each(state[rows], actions))
            log_prob[rows] -= (gains / self.temperature + weights.log()).logsumexp(-1)
        return log_prob

    def _act(self, state: Tensor) -> Tensor:
        if isinstance(self._problem.actions, Choices):
            return self._search(state)
        return self._table(state.detach())

    @cached_property
    def _table(self) -> ActionTable:
        width = float(self._actions[-1] - self._actions[0])
        return ActionTable(self._spline.grid.axes, self._search, width)

    def _search(self, state: Tensor) -> Tensor:
        parts = batches(len(state), len(self._actions))
        return torch.cat([self._search_batch(state[rows]) for rows in parts])

    @torch.no_grad()
    def _search_batch(self, state: Tensor) -> Tensor:
        derivatives, rows = self._derivatives(state), torch.arange(len(state))

        def best(actions: Tensor) -> Tensor:
            return actions[rows, self._gains(state, derivatives, actions).argmax(-1)]

        action = best(for_each(state, self._actions))
        if isinstance(self._problem.actions, Choices):
            return action
        low, high, spacing = self._actions[0], self._actions[-1], self._actions[:2].diff(dim=0)
        for zoom in range(ZOOMS):
            action = best((action[:, None] + spacing / 4**zoom * ZOOM_OFFSETS).clamp(low, high))
        return action

    def _derivatives(self, state: Tensor) -> Tensor:
        """V's slope and curvature along each axis: `[count, n, 2]`."""
        return torch.stack([self._spline.derivatives(state, order) for order in (1, 2)], -1)

    def _gains(self, state: Tensor, derivatives: Tensor, actions: Tensor) -> Tensor:
        """r + LᵃV for each state's own row of actions: `[count, actions]`."""
        at = coefficients(self._problem, state, actions)
        generator = at.drift @ derivatives[..., :1] + at.variance @ derivatives[..., 1:] / 2
        return at.reward_rate + generator[..., 0]
