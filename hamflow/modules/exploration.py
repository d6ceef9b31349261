"""Policies that collect training data."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from hamflow import keys
from hamflow.actions import Box
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.model import Model


class Explorer(TensorDictModuleBase):
    """Takes a uniform action with probability `random_share`, and otherwise the model's.

    To a continuous action of the model it adds Gaussian noise, whose deviation is `noise` times
    half the range.
    """

    def __init__(self, model: Model, random_share: float, noise: float) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION], [keys.ACTION]
        self.model, self.random_share, self.noise = model, random_share, noise

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, actions = tensordict.get(keys.OBSERVATION), self.model.actions
        action = actions.random(len(observation))
        rows = (torch.rand(len(observation)) >= self.random_share).nonzero().squeeze(-1)
        if len(rows):
            chosen = self.model.act(observation[rows])
            if isinstance(actions, Box):
                low, high = chosen.new_tensor([actions.low, actions.high])
                chosen += self.noise * (high - low) / 2 * torch.randn_like(chosen)
                chosen = chosen.clamp(low, high)
            action[rows] = chosen
        return tensordict.set(keys.ACTION, action)


class CorrelatedExplorer(TensorDictModuleBase):
    """Drives an actor with noise that keeps its direction for about `correlation_time`.

    Noise drawn afresh at every short hold averages away before the system can respond. A
    stochastic actor sets its own spread; a deterministic one gets `noise` half ranges.
    """

    def __init__(self, actor: SquashedGaussian, correlation_time: float, noise: float) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.actor, self.correlation_time, self.noise = actor, correlation_time, noise
        self._drift: torch.Tensor | None = None

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, last_hold = tensordict.get(keys.OBSERVATION), tensordict.get(keys.DURATION)
        scale = self.actor.scale
        noise = torch.randn(len(observation), len(scale.low))
        if self._drift is not None and self.correlation_time:
            # An Ornstein–Uhlenbeck step. An episode's first decision has no last hold.
            memory = torch.exp(last_hold / -self.correlation_time) * (last_hold > 0)
            noise = memory * self._drift + (1 - memory * memory).sqrt() * noise
        self._drift = noise
        if self.actor.stochastic:
            return tensordict.set(keys.ACTION, self.actor.action(observation, noise))
        action = self.actor.mode(observation) + self.noise * scale.radius * noise
        return tensordict.set(keys.ACTION, action.clamp(scale.low, scale.high))
