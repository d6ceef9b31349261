"""What every reference solver returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from hamflow.errors import SettingError


@dataclass(eq=False)
class Solution(ABC):
    """The optimum of a task, as functions of its states `[count, n]`, not of its observations.

    Results have the dtype and device of `state`. Solvers work in float64 on the CPU.
    """

    temperature: float
    error: float
    """The solver's estimate of its RMS error in V, as a share of V's range."""

    def value(self, state: Tensor) -> Tensor:
        """V: `[count]`."""
        return self._value(_exact(state)).to(state)

    def advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        """q = r + LᵃV − βV, per unit of time: `[count]`."""
        return self._advantage_rate(_exact(state), _exact(action)).to(state)

    def act(self, state: Tensor) -> Tensor:
        """The allowed action with the highest q: `[count, m]`, or `[count]` for `Choices`."""
        action = self._act(_exact(state))
        return action.to(state if action.is_floating_point() else state.device)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        """The Boltzmann policy's log-density, in the task's action units: `[count]`."""
        if self.temperature == 0:
            raise SettingError(
                "The hard solution's policy is deterministic, so it has no density."
                " Solve with a positive temperature, or call act()."
            )
        return self._log_prob(_exact(state), _exact(action)).to(state)

    @abstractmethod
    def _value(self, state: Tensor) -> Tensor: ...

    @abstractmethod
    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor: ...

    @abstractmethod
    def _act(self, state: Tensor) -> Tensor: ...

    def _log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        # The soft Hamiltonian is zero at the optimum, so exp(q/α) is already normalised.
        return self._advantage_rate(state, action) / self.temperature


def _exact(tensor: Tensor) -> Tensor:
    return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()
