"""The networks of `picard`. They answer in units that `objectives.tracking` keeps up to date."""

import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from hamflow import keys
from hamflow.actions import Box
from hamflow.data import Scales
from hamflow.modules.actors import SquashedGaussian, TwoProposals
from hamflow.modules.critics import RateNetwork, ValueNetwork
from hamflow.modules.decoupled import Bodies, DecoupledModel
from hamflow.modules.layers import ActionScale, Body, Gains
from hamflow.modules.model import FINEST_GRAIN
from hamflow.modules.observations import Normalizer
from hamflow.modules.support import Support

FINE_DISTANCE = 3.5
"""q resolves actions this many grains from the policy's. Finer detail would be noise."""
ACTOR_GAIN = 1.5
"""The factor on the actor's outputs, while the whole range of an action matters."""


class CentredValue(ValueNetwork):
    """V as a departure from a `centre`, which takes over whatever offset the layers build up."""

    centre: Tensor
    event: Tensor
    """The size of the rare gains or losses seen lately, which V's unit has to reach."""

    def __init__(
        self, normalizer: Normalizer, scales: Scales, size: float, share: float, body: Body
    ) -> None:
        super().__init__(normalizer, scales, size, share, body)
        self.register_buffer("centre", torch.zeros(1))
        self.register_buffer("event", torch.zeros(()))
        self.always_ends = bool(scales.horizon or scales.deadline)
        if scales.horizon:
            # The layers would have to undo a wrong slope in time. A good policy earns more than
            # random actions do and, where rewards are costs, about nothing.
            means, spread = self.baseline.means, 2 * scales.reward_spread
            hoped = means + torch.tensor([spread, spread * scales.lookahead])
            means.copy_(torch.zeros(2).clamp(means, hoped))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        value, correction = (self.sizes * self.body(observation)).chunk(2, -1)
        return (self.baseline(observation) + self.centre) + value, correction


class FactoredRate(RateNetwork):
    """q for a search over many actions, with the size of its errors as a third answer."""

    heads = 3

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        return _in_units(self.scales, *self._heads(observation, action))


class NearPolicyRate(nn.Module):
    """q, its correction and the size of its errors, from one network of the state and the action.

    It also sees how far the action is from the policy's, since it needs its finest detail there.
    """

    scales: Tensor
    reach: Tensor
    """For each action, the share of its range that matters. Bounds may be far wider than that."""
    middle: Tensor
    """The policy's usual action, on [−1, 1]."""
    grain: Tensor
    """The least change of an action whose effect shows through the noise, as a share of `reach`."""

    def __init__(
        self,
        normalizer: Normalizer,
        box: Box,
        scale: float,
        correction_scale: float,
        body: Body,
        support: Support | None,
        proposals: int,
    ) -> None:
        super().__init__()
        self.normalizer, self.action_scale = normalizer, ActionScale(box)
        self.body, self.support = body(normalizer.size + (1 + proposals) * box.size, 3), support
        self.register_buffer("scales", torch.tensor([scale, correction_scale]))
        self.register_buffer("reach", torch.ones(box.size))
        self.register_buffer("middle", torch.zeros(box.size))
        self.register_buffer("grain", torch.tensor(0.1))

    def forward(self, observation: Tensor, action: Tensor, own: Tensor) -> tuple[Tensor, ...]:
        """`own` is the policy's action, `[rows, size]`, or its proposals, `[2, rows, size]`. The
        `action` may have such a leading axis too."""
        scale, reach = self.action_scale, self.reach
        if self.support is None:
            place = torch.asinh((scale.to_unit(action) - self.middle * (1 - reach)) / reach)
        else:
            place = self.support.to_unit(observation, action, scale)
        fine = FINE_DISTANCE * self.grain * reach * scale.radius
        centres = [own[0], own[1]] if own.ndim == 3 else [own]
        distances = [torch.asinh((action - centre) / fine) for centre in centres]
        seen = self.normalizer(observation)
        if action.ndim > seen.ndim:
            seen = torch.stack([seen, seen])
        outputs = self.body(torch.cat([seen, place, *distances], -1))
        return _in_units(self.scales, *outputs.chunk(3, -1))


def _in_units(scales: Tensor, *outputs: Tensor) -> tuple[Tensor, ...]:
    rate, correction, log_error = outputs
    return scales[0] * rate, scales[1] * correction, scales[0] * log_error.clamp(-30, 30).exp()


class PicardModel(DecoupledModel):
    """V, q and a policy, whose q also tells how far off its targets usually are."""

    coarsest_grain = FINEST_GRAIN
    """The limit of `NearPolicyRate.grain`."""
    open_share = 0.0
    """For this share of a run, `NearPolicyRate.reach` does not narrow."""

    @property
    def proposals(self) -> int:
        """How many actions an actor offers. Two cover a line, but little of a larger box."""
        return 1 + (self.actions.size == 1 and not self.alpha.soft and self.behaviour is None)

    def act(self, observation: Tensor) -> Tensor:
        action = super().act(observation)
        if self.actor_network is None or self.proposals == 1:
            return action
        rates = self.rate_network.module(observation, action, action)[0]
        return torch.where(rates[0] < rates[1], action[1], action[0])

    def resolution(self) -> tuple[np.ndarray, float]:
        rate = self.rate_network.module
        if not isinstance(rate, NearPolicyRate):
            return super().resolution()
        return rate.reach.cpu().numpy(), rate.grain.item()

    def _networks(
        self, scales: Scales, bodies: Bodies, share: float, search: bool
    ) -> tuple[TensorDictModule, TensorDictModule]:
        normalizer, spread, actions = self.normalizer, scales.reward_spread, self.actions
        value = CentredValue(normalizer, scales, spread * bodies.value_time, share, bodies.critic)
        inputs, parts = [keys.OBSERVATION, keys.ACTION], (spread, share * spread, bodies.critic)
        rate: nn.Module
        if isinstance(actions, Box) and not search:
            inputs.append(keys.POLICY_ACTION)
            rate = NearPolicyRate(normalizer, actions, *parts, self.support, self.proposals)
        else:
            rate = FactoredRate(normalizer, actions, *parts)
        return (
            TensorDictModule(value, [keys.OBSERVATION], [keys.VALUE, keys.VALUE_CORRECTION]),
            TensorDictModule(rate, inputs, [keys.RATE, keys.RATE_CORRECTION, keys.ERROR_SCALE]),
        )

    def _actor(self, body: nn.Module, box: Box) -> SquashedGaussian:
        layers = nn.Sequential(self.normalizer, body, Gains(2 * box.size, ACTOR_GAIN))
        kind = TwoProposals if self.proposals == 2 else SquashedGaussian
        return kind(layers, box, stochastic=self.alpha.soft, support=self.support)

    def _rates(self, observation: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        own = () if self.actor_network is None else (super().act(observation),)
        return self.rate_network.module(observation, action, *own)


class OffsetModel(PicardModel):
    """Corrects a user's controller. Its one proposal begins at no correction."""

    is_cautious = False
    """Whether exploring has to spare the plant."""

    @property
    def proposals(self) -> int:
        return 1
