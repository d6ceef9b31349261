"""The exact optimum of a linear-quadratic task."""

import math

import numpy as np
import torch
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_are
from torch import Tensor

from hamflow.actions import Box
from hamflow.errors import SettingError
from hamflow.problems import LinearQuadratic, Task
from hamflow.reference.solution import Solution


class RiccatiSolution(Solution):
    """V = c − xᵀPx, where βP − dP/dt = M + AᵀP + PA − PBN⁻¹BᵀP.

    With a horizon, the elapsed time is the last entry of a state, and P ends at the terminal cost.
    Without one, P is steady.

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
        self._steering = -torch.linalg.solve(system.action_cost, system.control.T)
        # α log ∫ exp(−aᵀNa/α) da: what the soft flow earns per unit of time beyond the hard one.
        self._bonus_rate = 0.0
        if temperature > 0:
            spread = len(self._steering) * math.log(math.pi * temperature)
            self._bonus_rate = temperature / 2 * (spread - float(system.action_cost.logdet()))
        self._system, self._discount_rate, self._horizon = system, task.discount_rate, task.horizon
        if task.horizon is None:
            curvature = _curvature(system, task.discount_rate)
            self._steady = curvature, self._earning(curvature) / task.discount_rate
        else:
            cost = 0 * system.state_cost if system.terminal_cost is None else system.terminal_cost
            final = np.append(cost.numpy(), 0.0)
            self._backwards = solve_ivp(
                self._growth, (0, task.horizon), final, dense_output=True, rtol=1e-10, atol=1e-12
            ).sol

    def _earning(self, curvature: Tensor) -> Tensor:
        """The rate that does not depend on the state: the bonus, less what the noise costs."""
        return self._bonus_rate - (self._system.noise.T @ curvature @ self._system.noise).trace()

    def _growth(self, time_left: float, packed: np.ndarray) -> np.ndarray:
        """How P and c change with the time left."""
        system, beta = self._system, self._discount_rate
        curvature = torch.tensor(packed[:-1]).reshape(system.dynamics.shape)
        moved = system.dynamics.T @ curvature
        saved = curvature @ system.control @ self._steering @ curvature
        change = system.state_cost + moved + moved.T + saved - beta * curvature
        return np.append(change.numpy(), self._earning(curvature).item() - beta * packed[-1])

    def _coefficients(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x, Px and c."""
        if self._horizon is None:
            return state, state @ self._steady[0], self._steady[1]
        left = (self._horizon - state[:, -1]).clamp(min=0)
        packed = torch.from_numpy(self._backwards(left.numpy()).T)
        state, curvature = state[:, :-1], packed[:, :-1].unflatten(1, self._system.dynamics.shape)
        return state, torch.einsum("ni,nij->nj", state, curvature), packed[:, -1]

    def _value(self, state: Tensor) -> Tensor:
        state, bent, constant = self._coefficients(state)
        return constant - (bent * state).sum(-1)

    def _best(self, state: Tensor) -> Tensor:
        return self._coefficients(state)[1] @ self._steering.T

    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        miss = action - self._best(state)
        return -(miss @ self._system.action_cost * miss).sum(-1) - self._bonus_rate

    def _act(self, state: Tensor) -> Tensor:
        return self._best(state).clamp(self._low, self._high)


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
