"""`ct_td3`: the hard flow on a single critic, with a deterministic actor."""

from dataclasses import dataclass
from typing import Any

from hamflow.algorithms.actor import Deterministic
from hamflow.algorithms.single_critic import SingleCritic
from hamflow.envs import TimedEnv
from hamflow.errors import require_positive


@dataclass(frozen=True, kw_only=True)
class CTTD3(SingleCritic, Deterministic):
    """Continuous-time TD3: a deterministic policy gradient on the hard flow."""

    smoothing: float = 0.0
    """The deviation of the noise on the actions of targets, in half ranges. V pays for it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("smoothing", self.smoothing, or_zero=True)

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["robot"]["smoothing"] = presets["paper"]["smoothing"] = 0.2
        presets["paper"]["actor_delay"] = 2
        return presets

    def _smoothing(self) -> float:
        return self.smoothing
