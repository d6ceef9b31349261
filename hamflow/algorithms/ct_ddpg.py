"""`ct_ddpg` and `dau`: the deterministic policy gradient on a martingale's q."""

from dataclasses import dataclass
from typing import Any, Literal

from hamflow.algorithms.actor import Deterministic
from hamflow.algorithms.martingale import Martingale
from hamflow.envs import TimedEnv


@dataclass(frozen=True, kw_only=True)
class CTDDPG(Martingale, Deterministic):
    """Continuous-time deep deterministic policy gradient."""

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["paper"]["exploration_noise"] = 0.1
        return presets


@dataclass(frozen=True, kw_only=True)
class DAU(CTDDPG):
    """Deep advantage updating: CT-DDPG with windows of one hold."""

    window: float | Literal["auto"] = 0.0
    """In time units. Above 0 this is ct_ddpg."""
