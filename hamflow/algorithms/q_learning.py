"""`q_learning`: the martingale loss with a Gaussian policy."""

from dataclasses import dataclass
from typing import Literal

from hamflow.algorithms.martingale import Martingale
from hamflow.errors import require_positive


@dataclass(frozen=True, kw_only=True)
class QLearning(Martingale):
    """Jia and Zhou's continuous-time q-learning."""

    temperature: float = 0.1
    """α, in reward per unit of time."""
    window: float | Literal["auto"] = 0.0
    """In time units. 0 is the one-step form, and "auto" the multi-step one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("temperature", self.temperature)

    @property
    def fixed_temperature(self) -> float:
        return self.temperature
