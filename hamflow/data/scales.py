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
    discount_rate: float
    horizon: float | None
    """When the problem ends, if it does. The elapsed time is then the last observation."""
    reward_mean: float
    """The mean reward per unit of time."""
    terminal_mean: float
    """The mean lump paid at the horizon."""
    reward_spread: float
    """How much the reward rate varies. V varies by about this times `lookahead`."""
    deadline: float | None = None
    """Without a `horizon`, the time at which every episode was seen to terminate, if they did."""

    @property
    def lookahead(self) -> float:
        """How far ahead rewards matter, in time units: 1/β, shortened by a horizon."""
        return _lookahead(self.discount_rate, self.horizon or self.deadline)

    @property
    def correction_share(self) -> float:
        """The size to expect of Richardson's correction, relative to what it corrects.

        The correction is O(u) and its noise O(1/√u), so it should move less as holds shorten.
        """
        return min(1.0, 2 * self.mean_duration / self.lookahead)

    @classmethod
    def measure(
        cls,
        transitions: TensorDictBase,
        discount_rate: float,
        horizon: float | None = None,
        deadline: float | None = None,
    ) -> Self:
        """Read the scales from a batch of transitions."""
        duration, reward, lump, ended = (
            transitions.get(("next", key)).double().flatten()
            for key in (keys.DURATION, keys.REWARD, keys.LUMP, keys.TERMINATED)
        )
        lookahead = _lookahead(discount_rate, horizon or deadline)
        time = duration.sum().item()
        terminal_mean = ((lump * ended).sum() / ended.sum().clamp(min=1)).item()
        mean = (reward - terminal_mean * ended).sum().item() / time
        variance = (duration * ((reward - lump) / duration - mean).square()).sum() / time
        surprise = lump - terminal_mean * ended
        variance += surprise.square().sum() / (time * lookahead)
        if not horizon:
            # An early end forfeits the mean reward, and in a task of survival nothing else varies.
            forfeit = (terminal_mean / lookahead - mean) ** 2
            variance += forfeit * min(1.0, ended.sum().item() * lookahead / time)
        spread = max(math.sqrt(variance), 1e-4 * abs(mean)) or 1.0
        return cls(
            time / len(duration), discount_rate, horizon, mean, terminal_mean, spread, deadline
        )


def require_finite_value(discount_rate: float, horizon: float | None) -> None:
    """Refuse a problem that neither discounts nor ends."""
    if not discount_rate and not horizon:
        raise SettingError(
            "discount_rate is 0 and the problem has no horizon, so its value is not finite."
            " Pass a positive discount_rate, or give the problem a horizon."
        )


def require_rate(discount_rate: float, mean_duration: float) -> None:
    """Refuse what looks like a factor γ for each step, and as a rate would leave no future."""
    if 0.9 <= discount_rate < 1 and discount_rate * mean_duration > 0.5:
        raise SettingError(
            f"discount_rate is {discount_rate}, so rewards matter for only {1 / discount_rate:.3g}"
            f" ahead, and a decision lasts {mean_duration:.3g}. It is a rate per unit of time, not"
            f" the factor γ. For γ = {discount_rate} a decision, pass discount_rate="
            f"{-math.log(discount_rate) / mean_duration:.3g}; to look no further ahead, pass 1."
        )


def _lookahead(discount_rate: float, horizon: float | None) -> float:
    return 1 / (discount_rate + (1 / horizon if horizon else 0.0))
