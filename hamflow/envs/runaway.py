"""Recognising lanes that an unstable system has carried far from where control happens."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

DEVIATIONS = 5
"""How many early deviations away an observation must be."""
REWARD_DEVIATIONS = 15
"""How many early deviations below its early mean the reward rate must be as well."""


@dataclass(frozen=True)
class Runaway:
    """A lane has run away when it is both far out and far worse off than episodes begin.

    Following it further would only fill replay with huge numbers, and its value may not be finite.
    So training ends its episode, and charges it the reward rate that it reached, for ever.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    reward_rate: float
    discount_rate: float

    @classmethod
    def beyond(cls, observation: Tensor, reward_rate: Tensor, discount_rate: float) -> Self:
        """The limits for a system with these early observations and reward rates."""
        centre, reach = observation.mean(0), DEVIATIONS * observation.std(0)
        floor = reward_rate.mean() - REWARD_DEVIATIONS * reward_rate.std()
        low, high = (tuple(side.tolist()) for side in (centre - reach, centre + reach))
        return cls(low, high, floor.item(), discount_rate)

    def __call__(self, observation: Tensor, reward_rate: Tensor) -> Tensor:
        """Which lanes have run away, `[lanes, 1]` as `reward_rate` is."""
        poor = reward_rate < self.reward_rate
        if not poor.any():
            return poor
        low, high = observation.new_tensor([self.low, self.high])
        return poor & ((observation < low) | (observation > high)).any(-1, keepdim=True)
