"""`ct_sac`: the soft flow on a single critic, with a Boltzmann actor."""

from dataclasses import dataclass
from typing import Any

from hamflow.algorithms.settings.soft import Soft
from hamflow.algorithms.single_critic import SingleCritic
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError


@dataclass(frozen=True, kw_only=True)
class CTSAC(SingleCritic, Soft):
    """Continuous-time soft actor-critic."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature == 0:
            raise SettingError('temperature is 0. Pass a positive one or "auto", or use ct_td3.')

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["paper"]["target_entropy"] = -1.0
        return presets
