"""Separate networks for V and q, and a way to find the best action."""

from dataclasses import dataclass, replace
from functools import partial

from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.data import Scales
from hamflow.formulas import hamiltonians
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.behaviour import Behaviour
from hamflow.modules.critics import JointRateNetwork, RateNetwork, ValueNetwork
from hamflow.modules.grid import ActionGrid
from hamflow.modules.layers import Body, Shortcut
from hamflow.modules.model import Model
from hamflow.modules.observations import Normalizer
from hamflow.modules.support import Support
from hamflow.modules.temperature import Temperature

FINE_NODES = {1: 513, 2: 65}
"""Nodes on each axis for the soft policy's density, which may be much narrower than the box."""


@dataclass(frozen=True)
class Bodies:
    """The layers of a `DecoupledModel`."""

    critic: Body
    actor: Body
    value_time: float
    """V's network answers in units of the reward's spread times this."""
    joint: bool
    """Whether q is one network of the state and the action, where an actor finds the best."""

    def with_shortcuts(self) -> "Bodies":
        """The same layers, with a direct path from their inputs and the squares of those."""
        critic, actor = (partial(Shortcut, body=body) for body in (self.critic, self.actor))
        return replace(self, critic=critic, actor=actor)


class DecoupledModel(Model):
    """`value_network`, `rate_network`, `actor_network` and `alpha` are what the losses take.

    The reported V and q have their Richardson corrections added. With `search` there is no actor,
    but a policy on a grid, which acts on the plain head of q plus the share `policy_correction` of
    its correction.
    """

    def __init__(
        self,
        normalizer: Normalizer,
        actions: ActionSet,
        scales: Scales,
        bodies: Bodies,
        *,
        temperature: Temperature,
        behaviour: Behaviour | None = None,
        search: bool = False,
        corrected: bool = False,
        policy_correction: float = 0.0,
    ) -> None:
        super().__init__(normalizer, actions, temperature, behaviour)
        self.policy_correction = policy_correction
        share = corrected * scales.correction_share
        self.value_network, self.rate_network = self._networks(scales, bodies, share, search)
        self.actor_network = None
        if search:
            self.grid = ActionGrid(actions)
            self.fine_grid = ActionGrid(actions, FINE_NODES.get(actions.size))
        elif isinstance(actions, Box):
            actor = self._actor(bodies.actor(normalizer.size, 2 * actions.size), actions)
            self.actor_network = TensorDictModule(
                actor, [keys.OBSERVATION], [keys.ACTION, keys.LOG_PROB]
            )

    def _networks(
        self, scales: Scales, bodies: Bodies, share: float, search: bool
    ) -> tuple[TensorDictModule, TensorDictModule]:
        """Those of V and q. `share` is the size of a correction, relative to what it corrects."""
        normalizer, spread, actions = self.normalizer, scales.reward_spread, self.actions
        value = ValueNetwork(normalizer, scales, spread * bodies.value_time, share, bodies.critic)
        rate: nn.Module
        if bodies.joint and isinstance(actions, Box) and not search:
            rate = JointRateNetwork(
                normalizer, actions, spread, share * spread, bodies.critic, self.support
            )
        else:
            rate = RateNetwork(normalizer, actions, spread, share * spread, bodies.critic)
        inputs = [keys.OBSERVATION, keys.ACTION]
        return (
            TensorDictModule(value, inputs[:1], [keys.VALUE, keys.VALUE_CORRECTION]),
            TensorDictModule(rate, inputs, [keys.RATE, keys.RATE_CORRECTION]),
        )

    def _actor(self, body: nn.Module, box: Box) -> SquashedGaussian:
        layers = nn.Sequential(self.normalizer, body)
        return SquashedGaussian(layers, box, stochastic=self.alpha.soft, support=self.support)

    def _rates(self, observation: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        return self.rate_network.module(observation, action)

    @property
    def penalty(self) -> Support | None:
        """What keeps a search to the actions of a log."""
        return self.support if self.actor_network is None else None

    def act(self, observation: Tensor) -> Tensor:
        if self.actor_network is not None:
            return self.actor_network.module.mode(observation)
        return self.grid.peak(self._policy_rates(observation, self.grid))[1]

    def value(self, observation: Tensor) -> Tensor:
        value, correction = self.value_network.module(observation)
        return (value + correction).squeeze(-1)

    def advantage_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        rate, correction, *_ = self._rates(observation, action)
        return (rate + correction).squeeze(-1)

    def sample(self, observation: Tensor) -> Tensor:
        if self.actor_network is not None:
            return self.actor_network.module(observation)[0]
        rates = self._policy_rates(observation, self.fine_grid)
        return self.fine_grid.sample(rates, self.temperature)

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        if self.actor_network is not None:
            return self.actor_network.module.log_prob(observation, action)
        rates = self._policy_rates(observation, self.fine_grid)
        hamiltonian = hamiltonians.soft(rates, self.temperature, self.fine_grid.log_weight)
        return (self._policy_rate(observation, action) - hamiltonian) / self.temperature

    def _policy_rates(self, observation: Tensor, grid: ActionGrid) -> Tensor:
        rates = self.rate_network.module.table(observation, grid.nodes, self.policy_correction)
        return rates if self.penalty is None else rates - self.penalty(observation)

    def _policy_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        rate, correction, *_ = self._rates(observation, action)
        if self.policy_correction:
            rate = rate + self.policy_correction * correction
        if self.penalty is not None:
            rate = rate - self.penalty(observation).gather(-1, action[:, None])
        return rate.squeeze(-1)


class CentredModel(DecoupledModel):
    """q is measured from the actor's own action, where it is therefore zero."""

    def advantage_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        own = super().advantage_rate(observation, self.act(observation))
        return super().advantage_rate(observation, action) - own
