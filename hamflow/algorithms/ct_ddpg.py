"""`ct_ddpg`: the deterministic policy gradient on a martingale's q."""

from dataclasses import dataclass
from typing import Any

from hamflow.algorithms.martingale import Martingale
from hamflow.algorithms.settings.fields import NonNegative
from hamflow.envs import TimedEnv


@dataclass(frozen=True, kw_only=True)
class CTDDPG(Martingale):
    """Continuous-time deep deterministic policy gradient."""

    exploration_noise: NonNegative = 0.3
    """The deviation of the noise on training decisions, in half ranges."""

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["paper"]["exploration_noise"] = 0.1
        return presets
