"""`ct_td3`: the hard flow on a single critic, with a deterministic actor."""

from dataclasses import dataclass

from hamflow.actions import Box
from hamflow.algorithms.single_critic import SingleCritic
from hamflow.errors import require_positive
from hamflow.modules.temperature import Temperature


@dataclass(frozen=True, kw_only=True)
class CTTD3(SingleCritic):
    """Continuous-time twin delayed deterministic policy gradient."""

    smoothing: float = 0.2
    """The deviation of the noise on the actions of targets, in half ranges."""
    exploration_noise: float = 0.3
    """The deviation of the noise on training decisions, in half ranges."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("smoothing", "exploration_noise"):
            require_positive(name, getattr(self, name), or_zero=True)

    def _temperature(self, box: Box, reward_scale: float) -> Temperature:
        return Temperature(0.0)
