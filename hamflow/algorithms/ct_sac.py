"""`ct_sac`: the soft flow on a single critic, with a Boltzmann actor."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from hamflow.actions import Box
from hamflow.algorithms.single_critic import SingleCritic
from hamflow.envs import TimedEnv
from hamflow.errors import require_positive
from hamflow.modules.temperature import Temperature


@dataclass(frozen=True, kw_only=True)
class CTSAC(SingleCritic):
    """Continuous-time soft actor-critic."""

    temperature: float | Literal["auto"] = "auto"
    """α, in reward per unit of time, or tuned to the target entropy."""
    target_entropy: float = -0.5
    """In nats for each action dimension, with the action scaled to [−1, 1]."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature != "auto":
            require_positive('temperature, unless it is "auto",', self.temperature)
        require_positive("log(2) − target_entropy", math.log(2) - self.target_entropy)

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        return {"paper": super().presets(env)["paper"] | {"target_entropy": -1.0}}

    def _temperature(self, box: Box, reward_scale: float) -> Temperature:
        if self.temperature != "auto":
            return Temperature(self.temperature)
        entropy = box.uniform_entropy + box.size * (self.target_entropy - math.log(2))
        return Temperature(0.1 * reward_scale, entropy)
