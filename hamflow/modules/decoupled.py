"""The networks of the decoupled flow: V, q, and a way to find the best action."""

from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from hamflow import hamiltonians, keys
from hamflow.actions import ActionSet, Box
from hamflow.data import Scales
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.critics import JointRateNetwork, RateNetwork, ValueNetwork
from hamflow.modules.grid import ActionGrid, fits_grid
from hamflow.modules.layers import Body
from hamflow.modules.model import Model
from hamflow.modules.temperature import Temperature

FINE_NODES = {1: 513, 2: 65}
"""Nodes on each axis for the soft policy's density, which may be much narrower than the box."""


class DecoupledModel(Model):
    """`value_network`, `rate_network`, `actor_network` and `alpha` are what `PicardLoss` takes.

    The reported V and q have their Richardson corrections added. A policy on a grid acts on the
    plain head of q plus the share `policy_correction` of its correction. V's network answers in
    units of the reward's spread times `value_time`. With `joint`, q is one network of the state and
    the action, unless a grid is searched.
    """

    def __init__(
        self,
        observation_size: int,
        actions: ActionSet,
        scales: Scales,
        *,
        temperature: Temperature,
        corrected: bool,
        policy_correction: float,
        value_time: float,
        joint: bool,
        critic_body: Body,
        actor_body: Body,
    ) -> None:
        super().__init__(observation_size, actions, temperature)
        self.policy_correction = policy_correction
        spread, share = scales.reward_spread, corrected * scales.correction_share
        value = ValueNetwork(self.normalizer, scales, spread * value_time, share, critic_body)
        rate: nn.Module
        if joint and isinstance(actions, Box) and not fits_grid(actions):
            rate = JointRateNetwork(self.normalizer, actions, spread, share * spread, critic_body)
        else:
            rate = RateNetwork(self.normalizer, actions, spread, share * spread, critic_body)
        self.value_network = TensorDictModule(
            value, [keys.OBSERVATION], [keys.VALUE, keys.VALUE_CORRECTION]
        )
        self.rate_network = TensorDictModule(
            rate, [keys.OBSERVATION, keys.ACTION], [keys.RATE, keys.RATE_CORRECTION]
        )
        self.actor_network = None
        if fits_grid(actions):
            self.grid = ActionGrid(actions)
            self.fine_grid = ActionGrid(actions, FINE_NODES.get(actions.size))
        elif isinstance(actions, Box):
            body = actor_body(observation_size, 2 * actions.size)
            actor = SquashedGaussian(
                nn.Sequential(self.normalizer, body), actions, stochastic=temperature.soft
            )
            self.actor_network = TensorDictModule(
                actor, [keys.OBSERVATION], [keys.ACTION, keys.LOG_PROB]
            )

    def act(self, observation: Tensor) -> Tensor:
        if self.actor_network is not None:
            return self.actor_network.module.mode(observation)
        return self.grid.peak(self._policy_rate(*self.grid.pairs(observation)))[1]

    def value(self, observation: Tensor) -> Tensor:
        value, correction = self.value_network.module(observation)
        return (value + correction).squeeze(-1)

    def advantage_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        rate, correction = self.rate_network.module(observation, action)
        return (rate + correction).squeeze(-1)

    def sample(self, observation: Tensor) -> Tensor:
        if self.actor_network is not None:
            return self.actor_network.module(observation)[0]
        rates = self._policy_rate(*self.fine_grid.pairs(observation))
        return self.fine_grid.sample(rates, self.temperature)

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        if self.actor_network is not None:
            return self.actor_network.module.log_prob(observation, action)
        rates = self._policy_rate(*self.fine_grid.pairs(observation))
        hamiltonian = hamiltonians.soft(rates, self.temperature, self.fine_grid.log_weight)
        return (self._policy_rate(observation, action) - hamiltonian) / self.temperature

    def _policy_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        rate, correction = self.rate_network.module(observation, action)
        if self.policy_correction:
            rate = rate + self.policy_correction * correction
        return rate.squeeze(-1)
