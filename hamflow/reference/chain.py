"""The HJB equation on one grid, as the control of a Markov chain that hops between nodes."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from torch import Tensor

from hamflow.errors import DivergenceError, SettingError
from hamflow.problems import Task
from hamflow.reference.grid import Grid
from hamflow.reference.sampling import ActionNodes, batches, coefficients, for_each

MOST_ITERATIONS = 100


def hop_rates(drift: Tensor, variance: Tensor, spacing: Tensor) -> tuple[Tensor, Tensor]:
    """The rates of a hop up and down each axis. None is negative, so the scheme is monotone.

    These are central differences, of second order, where σ² ≥ |b|h. Elsewhere they add the least
    noise that keeps the rates from going negative, which is upwinding, of first order.
    """
    carried = drift / (2 * spacing)
    spread = torch.maximum(variance / (2 * spacing.square()), carried.abs())
    return spread + carried, spread - carried


class Chain:
    """A task with its states on a grid and its actions on nodes."""

    def __init__(self, task: Task, grid: Grid, nodes: ActionNodes, temperature: float) -> None:
        self._discount_rate, self._temperature = task.discount_rate, temperature
        self._log_weights = nodes.weights.log()
        self._neighbours = grid.neighbours()
        state = grid.nodes()
        spacing = state.new_tensor(grid.spacing)[:, None]
        self._rewards = state.new_empty(len(state), len(nodes.actions))
        self._rates = state.new_empty(*self._neighbours.shape, len(nodes.actions))
        for rows in batches(*self._rewards.shape):
            at = coefficients(task.problem, state[rows], for_each(state[rows], nodes.actions))
            rates = hop_rates(at.drift.mT.contiguous(), at.variance.mT.contiguous(), spacing)
            self._rewards[rows], self._rates[rows] = at.reward_rate, torch.cat(rates, 1)
        if not (self._rewards.sum() + self._rates.sum()).isfinite():
            raise SettingError(
                "The drift, diffusion or reward is not finite somewhere on the grid."
                " Narrow the task's axes or its action bounds to where all three are."
            )

    def improve(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """H(V) at each node, and the hop rates `[nodes, 2n]` of the policy that attains it."""
        rises = value[self._neighbours] - value[:, None]
        hamiltonian, hops = torch.empty_like(value), torch.empty_like(rises)
        for rows in batches(*self._rewards.shape):
            rates = self._rates[rows]
            gains = self._rewards[rows] + (rises[rows, :, None] * rates).sum(1)
            if self._temperature == 0:
                hamiltonian[rows], best = gains.max(-1)
                hops[rows] = rates[torch.arange(len(best)), :, best]
            else:
                logits = gains / self._temperature + self._log_weights
                hamiltonian[rows] = self._temperature * logits.logsumexp(-1)
                hops[rows] = (rates * logits.softmax(-1)[:, None]).sum(-1)
        return hamiltonian - self._discount_rate * value, hops

    def solve(self, value: Tensor, precision: float) -> Tensor:
        """Policy iteration from a guess, until V moves by less than `precision` of its range."""
        hamiltonian, hops = self.improve(value)
        for _ in range(MOST_ITERATIONS):
            factors = self._factorise(hops)
            value = value + torch.from_numpy(factors.solve(hamiltonian.numpy()))
            hamiltonian, hops = self.improve(value)
            # The old factors foretell the next step, at a small share of the cost of new ones.
            step = torch.from_numpy(factors.solve(hamiltonian.numpy()))
            rounding = 1e-9 * value.abs().max()
            if step.abs().max() <= precision * (value.max() - value.min()) + rounding:
                return value + step
        raise DivergenceError(
            f"Policy iteration did not settle in {MOST_ITERATIONS} steps."
            " Raise discount_rate, or rescale the task so that its rates are nearer to one."
        )

    def _factorise(self, hops: Tensor) -> SuperLU:
        """Factorise β − L, where L is the generator of the chain with these hops."""
        count, width = hops.shape
        entries = (np.arange(count).repeat(width), self._neighbours.numpy().ravel())
        arrivals = sparse.csc_array((hops.numpy().ravel(), entries), shape=(count, count))
        matrix = sparse.diags_array(self._discount_rate + hops.sum(-1).numpy()) - arrivals
        # The matrix is diagonally dominant, so it needs no pivoting, which would cause fill-in.
        # Narrow panels suit a stencil this small.
        return splu(
            matrix.tocsc(),
            "MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            relax=4,
            panel_size=4,
            options={"SymmetricMode": True},
        )
