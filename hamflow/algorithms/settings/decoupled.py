"""The networks of the algorithms that keep V and q apart."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from hamflow.algorithms.settings.base import Settings
from hamflow.algorithms.settings.fields import Role
from hamflow.algorithms.settings.system import System
from hamflow.envs import TimedEnv
from hamflow.modules.custom import Networks
from hamflow.modules.decoupled import Bodies
from hamflow.modules.layers import mlp, relu_mlp, smooth_mlp

Network = Literal["auto", "gated", "normed-gated", "silu", "relu", "plain"]


@dataclass(frozen=True, kw_only=True)
class Decoupled(Settings):
    """Settings with one network for V and another for q."""

    network: Annotated[Network, Role.BUILT_IN] = "gated"
    """Gated layers fit smooth values best. Normalised ones stay stable through contacts and far
    from the data: "normed-gated", "silu" and "relu". "plain" is ReLU layers without normalisation,
    and an actor as wide as the critics. "auto" chooses by the problem."""

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["robot"]["network"] = "relu"
        return presets

    def _bodies(self, own: Networks, system: System, step: float) -> Bodies:
        """The layers, for a V that one transition of about `step` moves."""
        usual = self._usual_bodies(system, step)
        return Bodies(
            own.critic or self._shared(system, usual.critic, adds=True),
            own.actor or self._shared(system, usual.actor, adds=False),
            usual.value_time,
            # Polynomials in the action would swing wildly where a log has none.
            joint=usual.joint or self.parts > 1 or system.logged,
        )

    def _network(self, system: System) -> Network:
        usual: Network = "normed-gated" if system.has_equations else "silu"
        return usual if self.network == "auto" else self.network

    def _usual_bodies(self, system: System, step: float) -> Bodies:
        width, depth, lookahead = self.width, self.depth, system.scales.lookahead
        if (network := self._network(system)) in ("silu", "normed-gated"):
            critic = partial(smooth_mlp, width=width, depth=depth, gated=network != "silu")
            return Bodies(critic, partial(critic, width=min(width, 128)), lookahead / 3, joint=True)
        if network == "gated":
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
