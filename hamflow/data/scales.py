"""The scales of a problem, from which defaults follow so that no unit is assumed."""

import math
from dataclasses import dataclass
from typing import Self

from tensordict import TensorDictBase

from hamflow import keys
from hamflow.errors import SettingError


@dataclass(frozen=True)
class Scales:
    """Typical sizes under random actions, in the user's units."""

    mean_duration: float
    lookahead: float
    """How far ahead rewards matter, in time units: 1/β, shortened by the ends of episodes."""
    reward_mean: float
    """The mean reward per unit of time."""
    reward_spread: float
    """How much the reward rate varies. V varies by about this times `lookahead`."""

    @classmethod
    def measure(
        cls, transitions: TensorDictBase, discount_rate: float, horizon: float | None = None
    ) -> Self:
        """Read the scales from a batch of transitions."""
        duration, reward, lump, terminated = (
            transitions.get(("next", key)).double().flatten()
            for key in (keys.DURATION, keys.REWARD, keys.LUMP, keys.TERMINATED)
        )
        time = duration.sum().item()
        ending_rate = 1 / horizon if horizon else terminated.sum().item() / time
        if discount_rate + ending_rate == 0:
            raise SettingError(
                "discount_rate is 0 and the problem has no horizon, so its value is not finite."
                " Pass a positive discount_rate, or give the problem a horizon."
            )
        lookahead = 1 / (discount_rate + ending_rate)
        mean = reward.sum().item() / time
        rate = (reward - lump) / duration
        variance = (
            (duration * (rate - mean).square()).sum().item() / time
            + lump.square().sum().item() / (time * lookahead)
            # Even a constant rate gives a V that varies, where episodes end.
            + (mean * ending_rate * lookahead) ** 2
        )
        spread = max(math.sqrt(variance), 1e-3 * abs(mean)) or 1.0
        return cls(time / len(duration), lookahead, mean, spread)
