"""What the algorithms with an actor network share."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from hamflow.actions import Box
from hamflow.algorithms.settings.base import Settings
from hamflow.algorithms.settings.fields import NonNegative, PositiveShare, between
from hamflow.algorithms.settings.system import System
from hamflow.errors import SettingError
from hamflow.modules.exploration import CorrelatedExplorer, WarmUp
from hamflow.modules.model import Model


@dataclass(frozen=True, kw_only=True)
class WithActor(Settings):
    """Settings of an actor on a box of actions, which explores with time-correlated noise."""

    actor_share: PositiveShare = 0.5
    """The share of each batch that trains the actor."""
    actor_delay: Annotated[int, between(1)] = 1
    """The actor is stepped once in this many updates."""
    correlation_time: NonNegative | None = None
    """How long exploration keeps its direction, in time units. By default the response time."""

    def explorer(self, model: Model) -> CorrelatedExplorer | WarmUp:
        time = self.correlation_time or 0.0
        # A soft actor sets its own spread.
        noise = getattr(self, "exploration_noise", 0.0)
        explorer = CorrelatedExplorer(model.actor_network.module, time, noise)
        return WarmUp(explorer, model.actions, self.warmup, time) if self.warmup else explorer

    def delays(self, model: Model) -> dict[Tensor, int]:
        return dict.fromkeys(model.actor_network.parameters(), self.actor_delay)

    def _correlation_time(self, usual: float) -> float:
        return usual if self.correlation_time is None else self.correlation_time


def box_of(system: System) -> Box:
    """The system's actions, unless they are discrete."""
    if not isinstance(system.actions, Box):
        raise SettingError("This algorithm needs continuous actions. For discrete ones use picard.")
    return system.actions
