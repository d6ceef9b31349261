"""What the algorithms with an actor network share."""

from dataclasses import dataclass

from torch import Tensor

from hamflow.actions import Box
from hamflow.algorithms.base import Settings, System, require_share
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.modules.exploration import CorrelatedExplorer, WarmUp
from hamflow.modules.model import Model


@dataclass(frozen=True, kw_only=True)
class WithActor(Settings):
    """Settings of an actor on a box of actions, which explores with time-correlated noise."""

    actor_share: float = 0.5
    """The share of each batch that trains the actor."""
    actor_delay: int = 1
    """The actor is stepped once in this many updates."""
    correlation_time: float | None = None
    """How long exploration keeps its direction, in time units. By default the response time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("correlation_time", self.correlation_time or 0.0, or_zero=True)
        require_count("actor_delay", self.actor_delay)
        require_positive("actor_share", self.actor_share)
        require_share("actor_share", self.actor_share)

    def explorer(self, model: Model) -> CorrelatedExplorer | WarmUp:
        time = self.correlation_time or 0.0
        explorer = CorrelatedExplorer(model.actor_network.module, time, self._exploration_noise())
        return WarmUp(explorer, model.actions, self.warmup, time) if self.warmup else explorer

    def delays(self, model: Model) -> dict[Tensor, int]:
        return dict.fromkeys(model.actor_network.parameters(), self.actor_delay)

    def _correlation_time(self, usual: float) -> float:
        return usual if self.correlation_time is None else self.correlation_time

    def _exploration_noise(self) -> float:
        """A soft actor sets its own spread."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class Deterministic(WithActor):
    """Settings of an actor that has no noise of its own."""

    exploration_noise: float = 0.3
    """The deviation of the noise on training decisions, in half ranges."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("exploration_noise", self.exploration_noise, or_zero=True)

    def _exploration_noise(self) -> float:
        return self.exploration_noise


def box_of(system: System) -> Box:
    """The system's actions, unless they are discrete."""
    if not isinstance(system.actions, Box):
        raise SettingError("This algorithm needs continuous actions. For discrete ones use picard.")
    return system.actions
