"""Policies that collect training data."""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.model import Model
from hamflow.modules.policy import Policy, Repeated
from hamflow.resumable import Resumable

MOST_RECORDED_ROWS = 128


class Explorer(Resumable, TensorDictModuleBase):
    """Takes a uniform action with probability `random_share`, and otherwise the model's.

    To a continuous action of the model it adds Gaussian noise, whose deviation is `noise` times
    half the range. Each such draw is kept for `correlation_time` on average.
    """

    saved = ("uniform", "is_uniform", "shift")

    def __init__(
        self, model: Model, random_share: float, noise: float, correlation_time: float = 0.0
    ) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.model, self.random_share, self.noise = model, random_share, noise
        self.correlation_time = correlation_time
        self.uniform = model.actions.random(1, torch.Generator())
        self.out_keys += [keys.NEW_DRAW] if correlation_time else []
        self.is_uniform, self.shift = torch.tensor([False]), torch.zeros(())
        self._act = Repeated(Policy(model, for_user=False))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, actions = tensordict.get(keys.OBSERVATION), self.model.actions
        keep = _keeper(tensordict.get(keys.DURATION), self.correlation_time)
        self.uniform = keep(self.uniform, actions.random(len(observation)))
        self.is_uniform = keep(self.is_uniform, torch.rand(len(observation)) < self.random_share)
        action = self._best(observation)
        if isinstance(actions, Box):
            self.shift = keep(self.shift, torch.randn(action.shape))
            low, high = action.new_tensor([actions.low, actions.high])
            action = (action + self.noise * (high - low) / 2 * self.shift).clamp(low, high)
        action = _choose(self.is_uniform[:, None], self.uniform, action)
        if self.correlation_time:
            new = torch.ones(len(action), 1, dtype=torch.bool)
            tensordict.set(keys.NEW_DRAW, keep(~new, new))
        return tensordict.set(keys.ACTION, action)

    def _best(self, observation: Tensor) -> Tensor:
        if len(observation) > MOST_RECORDED_ROWS:
            rows = (~self.is_uniform).nonzero().squeeze(-1)
            return self.uniform.index_put((rows,), self.model.act(observation[rows]))
        return self._act(observation)


class _Driven(nn.Module):
    """One decision of a `CorrelatedExplorer`: its action, and its noise."""

    def __init__(self, actor: SquashedGaussian, correlation_time: float, noise: float) -> None:
        super().__init__()
        self.actor, self.correlation_time, self.noise = actor, correlation_time, noise

    def forward(
        self, observation: Tensor, last_hold: Tensor, drift: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.correlation_time:
            # An Ornstein–Uhlenbeck step.
            memory = _memory(last_hold, self.correlation_time)
            noise = memory * drift + (1 - memory * memory).sqrt() * noise
        if self.actor.stochastic:
            return self.actor.action(observation, noise), noise
        scale = self.actor.scale
        action = self.actor.mode(observation) + self.noise * scale.radius * noise
        return action.clamp(scale.low, scale.high), noise


class CorrelatedExplorer(Resumable, TensorDictModuleBase):
    """Drives an actor with noise that keeps its direction for about `correlation_time`.

    Noise drawn afresh at every short hold averages away before the system can respond. A
    stochastic actor sets its own spread; a deterministic one gets `noise` half ranges.
    """

    saved = ("drift",)

    def __init__(self, actor: SquashedGaussian, correlation_time: float, noise: float) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.actor, self.correlation_time = actor, correlation_time
        self.drift = torch.zeros(())
        self._act = Repeated(_Driven(actor, correlation_time, noise))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, last_hold = tensordict.get(keys.OBSERVATION), tensordict.get(keys.DURATION)
        noise = torch.randn(len(observation), len(self.actor.scale.low)).to(observation.device)
        if not self.drift.ndim:
            # There is no earlier noise to remember, even where a warm-up took the last decision.
            last_hold = torch.zeros_like(last_hold)
        action, self.drift = self._act(observation, last_hold, self.drift.to(noise.device), noise)
        return tensordict.set(keys.ACTION, action)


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
        keep = _keeper(last_hold, self.correlation_time)
        self.held = keep(self.held, self.actions.random(len(last_hold)))
        self.left -= len(last_hold)
        return tensordict.set(keys.ACTION, self.held)


def _keeper(last_hold: Tensor, correlation_time: float) -> Callable[..., Tensor]:
    """A function of an old and a new draw that keeps the old one in some lanes."""
    device = last_hold.device
    if not correlation_time:
        return lambda old, new: new.to(device)
    kept = torch.rand_like(last_hold) < _memory(last_hold, correlation_time)
    return lambda old, new: _choose(kept, old.to(device), new.to(device))


def _choose(mask: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`first` in the lanes of `mask`, `[lanes, 1]`, and `second` in the others."""
    return torch.where(mask if second.ndim > 1 else mask[:, 0], first, second)


def _memory(last_hold: Tensor, correlation_time: float) -> Tensor:
    """How much of the last decision's noise remains. An episode's first has no last hold."""
    return torch.exp(last_hold / -correlation_time) * (last_hold > 0)
