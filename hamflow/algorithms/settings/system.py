"""What an algorithm is told of its problem."""

from dataclasses import dataclass

from hamflow.actions import ActionSet, Box
from hamflow.data import Scales
from hamflow.envs.harness import Plan
from hamflow.envs.runaway import Runaway
from hamflow.layouts import Layout


@dataclass(frozen=True)
class System:
    """All that an algorithm may know of a problem before it trains."""

    layout: Layout
    actions: ActionSet
    scales: Scales
    episode_decisions: int
    """How many decisions a whole episode takes, on average."""
    runaway: Runaway | None
    """Where training restarts a lane of an unstable system."""
    most_lanes: int | None
    """Where every lane has a cost of its own, the most that are stepped together by default."""
    logged: bool = False
    """Whether the agent began on a log, and so has a model of its behaviour."""
    extrapolates: bool = False
    """Whether holds have midpoints and no event ends them, as Richardson's estimate needs."""
    has_events: bool = False
    """Whether it sets its own durations, and they vary as the waits between random events do."""
    counts: tuple[int, ...] = ()
    """The entries of an observation that take several whole numbers and nothing between."""
    has_equations: bool = False
    """Whether it is given as an SDE."""
    is_fleeting: bool = False
    """Whether most of an observation has little to do with the one before."""
    hides_state: bool = False
    """Whether earlier observations and actions clearly help to predict what comes next."""
    is_single: bool = False
    """Whether it exists only once, so that decisions are dear."""
    plan: Plan | None = None
    """Its harness, if it has one. `layout` and `actions` are then those of the policy inside."""

    @property
    def spaces(self) -> tuple[Layout, ActionSet]:
        """The observations and the actions as the user has them."""
        outer = self.plan or self
        return outer.layout, outer.actions

    @property
    def is_guided(self) -> bool:
        """Whether actions are offsets from those of the user's controller."""
        return bool(self.plan and self.plan.offsets)

    @property
    def observation_size(self) -> int:
        return self.layout.size

    def row_bytes(self, midpoints: bool) -> int:
        """The memory that one transition takes in replay."""
        action_size = self.actions.size if isinstance(self.actions, Box) else 1
        return 4 * ((2 + midpoints) * self.observation_size + action_size + 9)
