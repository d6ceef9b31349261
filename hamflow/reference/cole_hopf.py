"""The exact optimum of dX = 2a dt + √2 dW at the cost ∫‖a‖² dt + log((1 + ‖X_T‖²)/2)."""

import math

import torch
from torch import Tensor

from hamflow.reference.solution import Solution

SPACING = 0.25


class ColeHopfSolution(Solution):
    """e^V solves the heat equation, so e^V = E[2/(1 + ‖x + √2 W‖²)] over the time left τ.

    With 1/y = ∫ e^(−sy) ds the mean is Gaussian, which leaves one integral in any dimension d:
    2 ∫ (1 + 4sτ)^(−d/2) exp(−s − s‖x‖²/(1 + 4sτ)) ds. The trapezoid rule takes it in log s. The
    elapsed time is the last entry of a state.
    """

    def __init__(self, horizon: float) -> None:
        super().__init__(0.0, error=0.0)
        self._horizon = horizon
        self._nodes = torch.arange(-30, 5, SPACING, dtype=torch.float64).exp()

    def _terms(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms of the integral's terms, and their slopes in ‖x‖²."""
        position, left = state[:, :-1], (self._horizon - state[:, -1:]).clamp(min=0)
        widening = 1 + 4 * self._nodes * left
        slopes = -self._nodes / widening
        logs = self._nodes.log() - self._nodes - position.shape[1] / 2 * widening.log()
        return logs + slopes * position.square().sum(-1, keepdim=True), slopes

    def _value(self, state: Tensor) -> Tensor:
        return self._terms(state)[0].logsumexp(-1) + math.log(2 * SPACING)

    def _act(self, state: Tensor) -> Tensor:
        logs, slopes = self._terms(state)
        return 2 * state[:, :-1] * (logs.softmax(-1) * slopes).sum(-1, keepdim=True)

    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        return -(action - self._act(state)).square().sum(-1)
