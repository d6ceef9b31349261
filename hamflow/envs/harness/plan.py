"""The parts that a harness has, as they are saved with an agent."""

from dataclasses import dataclass

from hamflow.actions import ActionSet, Box
from hamflow.layouts import Layout


@dataclass(frozen=True)
class Plan:
    """`layout` and `actions` are the plant's own. A part that is empty is left out."""

    layout: Layout
    actions: ActionSet
    observation_times: tuple[float, ...] = ()
    """The time constants of the filters that remember observations, in time units."""
    action_times: tuple[float, ...] = ()
    rate_limit: tuple[float, ...] = ()
    """How fast each action may change, per unit of time."""
    offsets: tuple[float, ...] = ()
    """How far each action may lie from that of the user's controller."""
    has_price: bool = False
    """Whether the policy is told what a unit of cost is charged."""
    rest: tuple[float, ...] = (0.0,)
    """The action that is taken to precede an episode. It stays, even if the bounds change."""
    regular_duration: float | None = None
    """The time between decisions, if that is always the same."""

    @property
    def needs_time(self) -> bool:
        """Whether a decision depends on how long ago the last one was."""
        return bool(self.observation_times or self.rate_limit)

    @property
    def has_state(self) -> bool:
        """Whether a decision depends on more than the present observation."""
        return self.needs_time or bool(self.offsets)

    @property
    def filters(self) -> int:
        """How many numbers it remembers."""
        observed = len(self.observation_times) * self.layout.size
        return observed + len(self.action_times) * self.actions.size

    @property
    def policy_layout(self) -> Layout:
        """What the networks are given."""
        more = self.filters + len(self.offsets) + self.has_price
        more += len(self.rate_limit) + bool(self.rate_limit)
        return Layout.vector(more + self.layout.size)

    @property
    def policy_actions(self) -> ActionSet:
        """What the networks choose from."""
        if not self.offsets:
            return self.actions
        return Box(tuple(-each for each in self.offsets), self.offsets)
