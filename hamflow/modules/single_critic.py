"""The networks of the single-critic forms: an actor, and Q = V/c + q."""

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from hamflow import keys
from hamflow.actions import Box
from hamflow.data import Scales
from hamflow.formulas import hamiltonians
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.behaviour import Behaviour
from hamflow.modules.critics import ActionValueNetwork
from hamflow.modules.layers import Body
from hamflow.modules.model import Model
from hamflow.modules.observations import Normalizer
from hamflow.modules.temperature import Temperature

NOISE_PAIRS = 8
"""V averages over this many fixed pairs of opposite noises, so that it is repeatable."""


class SingleCriticModel(Model):
    """`actor_network`, `critic_network` and `alpha` are what `SingleCriticLoss` takes.

    With S = E[Q − α log π] under the actor, the value is cS and the advantage rate Q − S.
    """

    noises: Tensor

    def __init__(
        self,
        normalizer: Normalizer,
        box: Box,
        scales: Scales,
        *,
        reference_time: float,
        temperature: Temperature,
        corrected: bool,
        twins: int,
        critic_body: Body,
        actor_body: Body,
        behaviour: Behaviour | None = None,
    ) -> None:
        super().__init__(normalizer, box, temperature, behaviour)
        self.reference_time = reference_time
        body = actor_body(normalizer.size, 2 * box.size)
        actor = SquashedGaussian(
            nn.Sequential(normalizer, body), box, stochastic=temperature.soft, support=self.support
        )
        inputs = normalizer.size + box.size
        critic = ActionValueNetwork(
            normalizer,
            box,
            scales,
            reference_time,
            corrected * scales.correction_share,
            [critic_body(inputs, 1 + corrected) for _ in range(twins)],
            self.support,
        )
        self.actor_network = TensorDictModule(
            actor, [keys.OBSERVATION], [keys.ACTION, keys.LOG_PROB]
        )
        self.critic_network = TensorDictModule(
            critic,
            [keys.OBSERVATION, keys.ACTION],
            [keys.ACTION_VALUE, keys.ACTION_VALUE_CORRECTION],
        )
        noises = torch.randn(NOISE_PAIRS, 1, box.size)
        noises /= noises.square().mean(0).sqrt()
        self.register_buffer("noises", torch.cat([noises, -noises]))

    def act(self, observation: Tensor) -> Tensor:
        return self.actor_network.module.mode(observation)

    def value(self, observation: Tensor) -> Tensor:
        return self.reference_time * self._state_value(observation)

    def advantage_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        return self._action_value(observation, action) - self._state_value(observation)

    def sample(self, observation: Tensor) -> Tensor:
        return self.actor_network.module(observation)[0]

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.actor_network.module.log_prob(observation, action)

    def _action_value(self, observation: Tensor, action: Tensor) -> Tensor:
        value, correction = self.critic_network.module(observation, action)
        return value.amin(-1) + correction.mean(-1)

    def _state_value(self, observation: Tensor) -> Tensor:
        if not self.alpha.soft:
            return self._action_value(observation, self.act(observation))
        action, log_prob = self.actor_network.module(observation, self.noises)
        value = self._action_value(observation.expand(len(action), -1, -1), action)
        return hamiltonians.sampled(value, log_prob, self.alpha()).mean(0)
