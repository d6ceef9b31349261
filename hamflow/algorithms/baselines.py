"""`sac` and `td3`: baselines that discount by duration, on the same networks."""

from dataclasses import dataclass

from hamflow.algorithms.ct_sac import CTSAC
from hamflow.algorithms.ct_td3 import CTTD3
from hamflow.objectives.single_critic import Target


@dataclass(frozen=True, kw_only=True)
class SAC(CTSAC):
    """Soft actor-critic. Its entropy bonus is paid for each transition, however long it lasts."""

    target: Target = "backup"
    """The critic's target. "clockless backup" ignores durations, as a stock library does."""


@dataclass(frozen=True, kw_only=True)
class TD3(CTTD3):
    """Twin delayed deterministic policy gradient."""

    target: Target = "backup"
    """The critic's target. "clockless backup" ignores durations, as a stock library does."""
