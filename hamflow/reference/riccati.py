"""The closed-form optimum of a discounted linear-quadratic task."""

import math

import numpy as np
import torch
from scipy.linalg import solve_continuous_are
from torch import Tensor

from hamflow.actions import Box
from hamflow.errors import SettingError
from hamflow.problems import LinearQuadratic, Task
from hamflow.reference.solution import Solution


class RiccatiSolution(Solution):
    """V = c − xᵀPx, where βP = M + AᵀP + PA − PBN⁻¹BᵀP.

    The action bounds are ignored, except that `act` clips to them: the solution is exact only
    while the bounds are too wide to matter.
    """

    def __init__(self, task: Task, system: LinearQuadratic, temperature: float) -> None:
        super().__init__(temperature, error=0.0)
        if not isinstance(task.problem.actions, Box):
            raise SettingError(
                "A linear-quadratic task has real actions, but this one has Choices."
                " Give it a Box, or give its structure as a tuple of Axis."
            )
        self._low = system.control.new_tensor(task.problem.actions.low)
        self._high = system.control.new_tensor(task.problem.actions.high)
        self._action_cost = system.action_cost
        self._curvature = _curvature(system, task.discount_rate)
        self._gain = -torch.linalg.solve(system.action_cost, system.control.T @ self._curvature)
        # α log ∫ exp(−aᵀNa/α) da: what the soft flow earns per unit of time beyond the hard one.
        self._bonus_rate = 0.0
        if temperature > 0:
            spread = len(self._gain) * math.log(math.pi * temperature)
            self._bonus_rate = temperature / 2 * (spread - float(system.action_cost.logdet()))
        noise_cost = float((system.noise.T @ self._curvature @ system.noise).trace())
        self._constant = (self._bonus_rate - noise_cost) / task.discount_rate

    def _value(self, state: Tensor) -> Tensor:
        return self._constant - _quadratic(state, self._curvature)

    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        return -_quadratic(action - state @ self._gain.T, self._action_cost) - self._bonus_rate

    def _act(self, state: Tensor) -> Tensor:
        return (state @ self._gain.T).clamp(self._low, self._high)

    def _log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        # The soft Hamiltonian is zero at the optimum, so exp(q/α) is already normalised.
        return self._advantage_rate(state, action) / self.temperature


def _curvature(system: LinearQuadratic, discount_rate: float) -> Tensor:
    # Discounting at β is the undiscounted problem with β/2 more damping.
    damped = system.dynamics.numpy() - discount_rate / 2 * np.eye(len(system.dynamics))
    try:
        curvature = solve_continuous_are(
            damped, system.control.numpy(), system.state_cost.numpy(), system.action_cost.numpy()
        )
    except np.linalg.LinAlgError as error:
        raise SettingError(
            "The Riccati equation has no stabilising solution. Let the actions reach every"
            " unstable state, or raise discount_rate."
        ) from error
    return torch.from_numpy(curvature)


def _quadratic(vector: Tensor, matrix: Tensor) -> Tensor:
    return (vector @ matrix * vector).sum(-1)
