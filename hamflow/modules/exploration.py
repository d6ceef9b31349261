"""Policies that collect training data."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.model import Model
from hamflow.resumable import Resumable


class Explorer(Resumable, TensorDictModuleBase):
    """Takes a uniform action with probability `random_share`, and otherwise the model's.

    To a continuous action of the model it adds Gaussian noise, whose deviation is `noise` times
    half the range.
    """

    correlation_time = 0.0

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


class CorrelatedExplorer(Resumable, TensorDictModuleBase):
    """Drives an actor with noise that keeps its direction for about `correlation_time`.

    Noise drawn afresh at every short hold averages away before the system can respond. A
    stochastic actor sets its own spread; a deterministic one gets `noise` half ranges.
    """

    saved = ("drift",)

    def __init__(self, actor: SquashedGaussian, correlation_time: float, noise: float) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.actor, self.correlation_time, self.noise = actor, correlation_time, noise
        self.drift = torch.zeros(())

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, last_hold = tensordict.get(keys.OBSERVATION), tensordict.get(keys.DURATION)
        scale = self.actor.scale
        noise = torch.randn(len(observation), len(scale.low))
        if self.correlation_time:
            # An Ornstein–Uhlenbeck step.
            memory = _memory(last_hold, self.correlation_time)
            noise = memory * self.drift + (1 - memory * memory).sqrt() * noise
        self.drift = noise
        if self.actor.stochastic:
            return tensordict.set(keys.ACTION, self.actor.action(observation, noise))
        action = self.actor.mode(observation) + self.noise * scale.radius * noise
        return tensordict.set(keys.ACTION, action.clamp(scale.low, scale.high))


class WarmUp(Resumable, TensorDictModuleBase):
    """Takes uniform actions for its first `decisions`, and then leaves them to `explorer`.

    Each is kept for `correlation_time` on average, so that it has the same effect on any clock.
    """

    saved = ("left", "held")

    def __init__(
        self,
        explorer: TensorDictModuleBase,
        actions: ActionSet,
        decisions: int,
        correlation_time: float,
    ) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.explorer, self.actions, self.correlation_time = explorer, actions, correlation_time
        self.left, self.held = decisions, actions.random(1, torch.Generator())

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.left <= 0:
            return self.explorer(tensordict)
        last_hold = tensordict.get(keys.DURATION)
        action = self.actions.random(len(last_hold))
        if self.correlation_time:
            kept = torch.rand_like(last_hold) < _memory(last_hold, self.correlation_time)
            action = torch.where(kept if action.ndim > 1 else kept[:, 0], self.held, action)
        self.left, self.held = self.left - len(action), action
        return tensordict.set(keys.ACTION, action)


def _memory(last_hold: torch.Tensor, correlation_time: float) -> torch.Tensor:
    """How much of the last decision's noise remains. An episode's first has no last hold."""
    return torch.exp(last_hold / -correlation_time) * (last_hold > 0)
