"""The networks of the algorithms that keep V and q apart."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from hamflow.algorithms.base import Settings, System
from hamflow.envs import TimedEnv
from hamflow.errors import require_count, require_known
from hamflow.modules.decoupled import Bodies
from hamflow.modules.layers import Shortcut, mlp, relu_mlp, rippled
from hamflow.modules.own import Networks


@dataclass(frozen=True, kw_only=True)
class Decoupled(Settings):
    """Settings with one network for V and another for q."""

    network: Literal["gated", "relu", "plain"] = "gated"
    """Gated layers fit smooth values best. Normalised ReLU layers stay stable through contacts.
    "plain" is ReLU layers without normalisation, and an actor as wide as the critics."""
    octaves: int = 0
    """The critics also see sines and cosines of their inputs at this many scales, each half the one
    before. That resolves neighbouring counts, as of a queue."""
    shortcut: bool = False
    """Whether networks have a direct path from their inputs and the squares of those."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("network", self.network, ("gated", "relu", "plain"))
        require_count("octaves", self.octaves, least=0, most=8)

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["robot"]["network"] = "relu"
        return presets

    def _bodies(self, own: Networks, system: System, step: float) -> Bodies:
        """The layers, for a V that one transition of about `step` moves."""
        usual = self._usual_bodies(system.scales.lookahead, step)
        if self.octaves:
            usual = replace(usual, critic=partial(rippled, body=usual.critic, octaves=self.octaves))
        if self.shortcut:
            usual = replace(
                usual,
                critic=partial(Shortcut, body=usual.critic),
                actor=partial(Shortcut, body=usual.actor),
            )
        return Bodies(
            own.critic or self._shared(system, usual.critic, adds=True),
            own.actor or self._shared(system, usual.actor, adds=False),
            usual.value_time,
            # Polynomials in the action would swing wildly where a log has none.
            joint=usual.joint or self.parts > 1 or system.logged,
        )

    def _usual_bodies(self, lookahead: float, step: float) -> Bodies:
        width, depth = self.width, self.depth
        if self.network == "gated":
            critic = partial(mlp, width=width, depth=depth)
            return Bodies(critic, partial(critic, depth=depth - 1 or 1), lookahead, joint=False)
        norm = self.network == "relu"
        return Bodies(
            partial(relu_mlp, widths=[width] * depth, norm=norm),
            partial(relu_mlp, widths=[min(width, 128) if norm else width] * depth, norm=norm),
            # These layers shake their output at every step, and an estimate of q magnifies that.
            math.sqrt(lookahead * step),
            joint=True,
        )
