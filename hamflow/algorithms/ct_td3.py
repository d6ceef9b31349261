"""`ct_td3`: the hard flow on a single critic, with a deterministic actor."""

from dataclasses import dataclass
from typing import Any

from hamflow.algorithms.settings.fields import NonNegative
from hamflow.algorithms.single_critic import SingleCritic
from hamflow.envs import TimedEnv


@dataclass(frozen=True, kw_only=True)
class CTTD3(SingleCritic):
    """Continuous-time TD3: a deterministic policy gradient on the hard flow."""

    exploration_noise: NonNegative = 0.3
    """The deviation of the noise on training decisions, in half ranges."""
    smoothing: NonNegative = 0.0
    """The deviation of the noise on the actions of targets, in half ranges. V pays for it."""

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["robot"]["smoothing"] = presets["paper"]["smoothing"] = 0.2
        presets["paper"]["actor_delay"] = 2
        return presets
