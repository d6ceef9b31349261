"""The temperature of an algorithm whose policy can be soft."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from hamflow.actions import Box
from hamflow.algorithms.settings.base import Settings
from hamflow.algorithms.settings.fields import NonNegative, NumberOrAuto, Role
from hamflow.algorithms.settings.system import System
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError
from hamflow.modules.model import Model
from hamflow.modules.temperature import Temperature


def _require_entropy(name: str, entropy: float) -> None:
    if not isinstance(entropy, int | float) or not -math.inf < entropy < math.log(2):
        raise SettingError(
            f"{name} is {entropy!r}. Pass nats for each action, below the 0.69 of a uniform one."
        )


@dataclass(frozen=True, kw_only=True)
class Soft(Settings):
    """Settings with a temperature that is fixed or tuned."""

    temperature: Annotated[NumberOrAuto, Role.BUILT_IN] = "auto"
    """α, in reward per unit of time, or tuned to the target entropy."""
    target_entropy: Annotated[float, _require_entropy] = -0.5
    """What "auto" aims at, in nats for each action dimension on [−1, 1]. Discrete actions aim at
    half the entropy of a uniform choice."""
    entropy_fall: NonNegative = 0.0
    """How far the target entropy falls over the run, so that it explores first and then refines."""

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["robot"] |= {"temperature": "auto", "entropy_fall": 1.0}
        return presets

    @property
    def fixed_temperature(self) -> float:
        return 0.0 if self.temperature == "auto" else self.temperature

    def anneal(self, model: Model, share: float) -> None:
        if isinstance(model.actions, Box):
            model.alpha.fall.fill_(share * self.entropy_fall * model.actions.size)

    def _temperature(self, system: System) -> Temperature:
        if self.temperature != "auto":
            return Temperature(self.temperature)
        actions = system.actions
        entropy = actions.uniform_entropy / 2
        if isinstance(actions, Box):
            entropy = actions.uniform_entropy + actions.size * (self.target_entropy - math.log(2))
        return Temperature(0.1 * system.scales.reward_spread, entropy)
