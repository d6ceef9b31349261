"""`q_learning`: the martingale loss with a Gaussian policy."""

from dataclasses import dataclass
from typing import Annotated

from hamflow.algorithms.martingale import Martingale
from hamflow.algorithms.settings.fields import NumberOrAuto, Positive, Role


@dataclass(frozen=True, kw_only=True)
class QLearning(Martingale):
    """Jia and Zhou's continuous-time q-learning."""

    temperature: Annotated[Positive, Role.BUILT_IN] = 0.1
    """α, in reward per unit of time."""
    window: NumberOrAuto = 0.0
    """In time units. 0 is the one-step form, and "auto" the multi-step one."""

    @property
    def fixed_temperature(self) -> float:
        return self.temperature
