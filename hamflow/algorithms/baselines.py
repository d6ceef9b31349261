"""`sac`, `td3` and `ddpg`: baselines that discount by duration, on the same networks."""

from dataclasses import dataclass
from typing import Any

from hamflow.algorithms.actor import Deterministic
from hamflow.algorithms.ct_sac import CTSAC
from hamflow.algorithms.ct_td3 import CTTD3
from hamflow.algorithms.single_critic import SingleCritic
from hamflow.envs import TimedEnv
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


@dataclass(frozen=True, kw_only=True)
class DDPG(SingleCritic, Deterministic):
    """Deep deterministic policy gradient: one-step, or multi-step with window="auto"."""

    target: Target = "backup"
    """The critic's target. "clockless backup" ignores durations, as a stock library does."""

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["paper"]["twins"] = 1
        presets["robot"]["window"] = 0.0
        return presets

    @classmethod
    def for_users(cls) -> dict[str, Any]:
        return super().for_users() | {"window": 0.0}
