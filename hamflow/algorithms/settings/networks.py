"""The options of an agent's networks, whatever its algorithm."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from hamflow.actions import Box
from hamflow.algorithms.settings.fields import Depth, NonNegative, Role, Share, between
from hamflow.algorithms.settings.system import System
from hamflow.errors import SettingError
from hamflow.modules.behaviour import Behaviour
from hamflow.modules.layers import Body, Shared
from hamflow.modules.observations import Normalizer, TimeFeatures, TimeForm


@dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """The size of the networks, and what they see."""

    width: Annotated[int, between(0, 8_192), Role.BUILT_IN] = 0
    """Units in each hidden layer."""
    depth: Annotated[Depth, Role.BUILT_IN] = 3
    """Hidden layers."""
    parts: Annotated[int, between(1), Role.BUILT_IN] = 1
    """If above 1, there is one action for each of this many like parts, the observation is in
    groups with an entry for each, and all share one network. `trading` brings its own."""
    normalize: Annotated[bool, Role.BUILT_IN] = True
    """Whether to centre and scale observations."""
    time_features: Annotated[TimeForm | Literal["auto"], Role.BUILT_IN] = "left"
    """With a horizon T, how the networks see the time t: as the discounted time left, as the cosine
    and sine of 2πt/T, or both."""
    reach: NonNegative = 2.0
    """From a log, how far the policy may go from the median logged action in a state, in multiples
    of the range that held 95% of them. 0 imitates the log."""
    held_out: Share = 0.0
    """The share of a log that is kept from training, to judge the policy by. There the default is
    0.35. With 0, the policy is returned unjudged."""

    def _shared(self, system: System, body: Body, *, adds: bool) -> Body:
        """`body` for each of the `parts`."""
        if self.parts == 1:
            return body
        actions, size = system.actions, self.normalizer(system).size
        if not isinstance(actions, Box) or actions.size != self.parts or size % self.parts:
            raise SettingError(
                f"parts is {self.parts}, which needs as many continuous actions and a multiple of"
                " as many observations. Pass parts=1."
            )
        return partial(Shared, body=body, parts=self.parts, adds=adds)

    def _behaviour(self, system: System) -> Behaviour | None:
        if not system.logged:
            return None
        return Behaviour(system.observation_size, system.actions, system.scales, self.reach)

    def normalizer(self, system: System) -> Normalizer:
        horizon = system.scales.horizon
        form: TimeForm = "left" if self.time_features == "auto" else self.time_features
        time = TimeFeatures(horizon, system.scales.discount_rate, form) if horizon else None
        return Normalizer(system.observation_size, time)
