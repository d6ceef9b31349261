"""What the losses share: reading timed transitions, and the rate estimates that follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from hamflow import keys, rates
from hamflow.errors import SettingError, require_positive


class Estimate(NamedTuple):
    """Estimates of q for each transition, all `[rows]`."""

    value: Tensor
    """The value at the start of the hold, which they were made from."""
    plain: Tensor
    correction: Tensor
    """Richardson's estimate minus the plain one, and 0 where extrapolating would be wrong."""
    mean_discount: Tensor
    """The factor that a rate held throughout, such as the entropy bonus, takes in `plain`."""


class TimedLoss(LossModule):
    """A loss on transitions that each carry their duration."""

    @dataclass
    class _AcceptedKeys:
        observation: NestedKey = keys.OBSERVATION
        action: NestedKey = keys.ACTION
        duration: NestedKey = keys.DURATION
        reward: NestedKey = keys.REWARD
        terminated: NestedKey = keys.TERMINATED
        lump: NestedKey = keys.LUMP
        midpoint: NestedKey = keys.MIDPOINT
        midpoint_duration: NestedKey = keys.MIDPOINT_DURATION
        midpoint_reward: NestedKey = keys.MIDPOINT_REWARD
        value: NestedKey = keys.VALUE
        rate: NestedKey = keys.RATE
        correction: NestedKey = keys.CORRECTION
        log_prob: NestedKey = keys.LOG_PROB

    default_keys = _AcceptedKeys

    def __init__(self, discount_rate: float, richardson: bool) -> None:
        super().__init__()
        require_positive("discount_rate", discount_rate, or_zero=True)
        self.discount_rate, self.richardson = discount_rate, richardson

    def _forward_value_estimator_keys(self, **kwargs: Any) -> None:
        """There is no TorchRL value estimator to pass the keys on to."""

    def _run(
        self, name: str, params: TensorDictBase, observation: Tensor, action: Tensor | None = None
    ) -> TensorDictBase:
        """The outputs of the network `name` under `params`."""
        inputs = TensorDict({self.tensor_keys.observation: observation})
        if action is not None:
            inputs.set(self.tensor_keys.action, action)
        network = getattr(self, name)
        with params.to_module(network, preserve_module_state=False):
            return network(inputs)

    def _extrapolates(self, batch: TensorDictBase) -> bool:
        return self.richardson and batch.get(("next", self.tensor_keys.midpoint), None) is not None

    @torch.no_grad()
    def _estimate(self, batch: TensorDictBase, value_of: Callable[[Tensor], Tensor]) -> Estimate:
        """Estimate q from `value_of`, which maps observations `[points, rows, ...]` to V."""
        names, beta, after = self.tensor_keys, self.discount_rate, batch.get("next")

        def column(key: NestedKey, *, optional: bool = False) -> Tensor:
            entry = after.get(key, None)
            if entry is None and not optional:
                raise SettingError(
                    f"The batch has no ('next', {key!r}). Put it in the environment's"
                    " observation_spec, since TorchRL drops other keys, or name it with set_keys."
                )
            return torch.zeros_like(duration) if entry is None else entry.reshape(len(batch))

        duration, terminated = column(names.duration), column(names.terminated)
        lump = column(names.lump, optional=True)
        part = column(names.midpoint_duration, optional=not self._extrapolates(batch))
        part_reward = column(names.midpoint_reward, optional=not self._extrapolates(batch))
        part_reward = torch.where(part > 0, part_reward, 0.0)
        first = rates.discounted_reward(part_reward, part, beta)
        rest = column(names.reward) - lump - part_reward
        earned = first + rates.discounted_reward(rest, duration - part, beta, start=part)

        points = [batch.get(names.observation), after.get(names.observation)]
        if self._extrapolates(batch):
            points.append(after.get(names.midpoint))
        value, next_value, *midpoint_value = value_of(torch.stack(points))
        next_value = torch.where(terminated, 0.0, next_value)
        smooth = rates.plain(earned, value, next_value, duration, beta)
        # A lump enters once, outside the extrapolation, which would triple it or flip its sign.
        plain = smooth + lump * rates.discount(duration, beta) / duration

        correction = torch.zeros_like(plain)
        if midpoint_value:
            part_rate = rates.plain(first, value, midpoint_value[0], part, beta)
            extrapolated = rates.richardson(part_rate, smooth, part / duration)
            # Richardson weights the last value by −1, so it would reward a crash.
            usable = (part > 0) & (part < duration) & ~terminated & (lump == 0)
            correction = torch.where(usable, extrapolated - smooth, 0.0)
        return Estimate(value, plain, correction, rates.mean_discount(duration, beta))
