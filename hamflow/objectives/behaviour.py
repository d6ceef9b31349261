"""Fitting what a log's controller did, and what that was worth."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor

from hamflow import keys
from hamflow.data.logged import DISCOUNT, WORTH
from hamflow.modules.behaviour import Behaviour
from hamflow.modules.support import LEVELS
from hamflow.objectives.timed import TimedLoss


class BehaviourLoss(TimedLoss):
    """`loss_value` fits V to multi-step returns, which are on-policy here. `loss_action` fits the
    quantiles of continuous actions, or the chances of discrete ones. It reads `logged.returns`."""

    value_network: TensorDictModule
    value_network_params: TensorDictParams
    target_value_network_params: TensorDictParams

    def __init__(self, behaviour: Behaviour, value_scale: float) -> None:
        super().__init__(0.0, False, 0.0, value_scale)
        self.support = behaviour.support
        network = TensorDictModule(behaviour.value, [keys.OBSERVATION], [keys.VALUE, "_"])
        self.convert_to_functional(network, "value_network", create_target_params=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, action = tensordict.get(keys.OBSERVATION), tensordict.get(keys.ACTION)
        with torch.no_grad():
            end = tensordict.get(("next", keys.OBSERVATION))
            later = self._run("value_network", self.target_value_network_params, end)[keys.VALUE]
        value = self._run("value_network", self.value_network_params, observation)[keys.VALUE]
        error = value - tensordict.get(WORTH) - tensordict.get(DISCOUNT) * later
        loss = (error / self.reward_scale).square().mean()
        return TensorDict({"loss_value": loss, "loss_action": self._imitation(observation, action)})

    def _imitation(self, observation: Tensor, action: Tensor) -> Tensor:
        if self.support.logged is None:
            return torch.nn.functional.cross_entropy(self.support.body(observation), action)
        unit, losses = self.support.logged.to_unit(action), []
        for level, quantile in zip(LEVELS, self.support.quantiles(observation), strict=True):
            miss = unit - quantile
            losses.append(
                torch.maximum(level * miss, (level - 1) * miss).mean()
                / min(level, 1 - level) ** 0.5
            )
        return torch.stack(losses).sum()
