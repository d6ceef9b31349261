"""The scales of a problem, from which defaults follow so that no unit is assumed."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from tensordict import TensorDictBase
from torch import Tensor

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
    growth: tuple[float, ...] = ()
    """Where rewards grow as exp(c + w·observation): c and then w. The sizes above are in units of
    that."""

    @property
    def lookahead(self) -> float:
        """How far ahead rewards matter, in time units: 1/β, shortened by a horizon."""
        return _lookahead(self.discount_rate, self.horizon)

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
        exponential: bool = False,
    ) -> Self:
        """Read the scales from a batch of transitions."""
        duration, reward, lump, ended = (
            transitions.get(("next", key)).double().flatten()
            for key in (keys.DURATION, keys.REWARD, keys.LUMP, keys.TERMINATED)
        )
        growth: tuple[float, ...] = ()
        if exponential:
            growth, unit = _growth(transitions.get(keys.OBSERVATION), reward / duration)
            reward, lump = reward / unit, lump / unit
        time = duration.sum().item()
        terminal_mean = ((lump * ended).sum() / ended.sum().clamp(min=1)).item()
        mean = (reward - terminal_mean * ended).sum().item() / time
        variance = (duration * ((reward - lump) / duration - mean).square()).sum() / time
        surprise = lump - terminal_mean * ended
        variance += surprise.square().sum() / (time * _lookahead(discount_rate, horizon))
        if not horizon:
            # An early end forfeits the mean reward, and in a task of survival nothing else varies.
            lookahead = _lookahead(discount_rate, horizon)
            forfeit = (terminal_mean / lookahead - mean) ** 2
            variance += forfeit * min(1.0, ended.sum().item() * lookahead / time)
        spread = max(math.sqrt(variance), 1e-4 * abs(mean)) or 1.0
        return cls(
            time / len(duration), discount_rate, horizon, mean, terminal_mean, spread, growth
        )


def require_finite_value(discount_rate: float, horizon: float | None) -> None:
    """Refuse a problem that neither discounts nor ends."""
    if not discount_rate and not horizon:
        raise SettingError(
            "discount_rate is 0 and the problem has no horizon, so its value is not finite."
            " Pass a positive discount_rate, or give the problem a horizon."
        )


def _growth(observation: Tensor, rate: Tensor) -> tuple[tuple[float, ...], Tensor]:
    """The least squares of log |rate| on the observation, and their exponential in each row."""
    if rate.min() < 0 < rate.max() or not rate.any():
        raise SettingError(
            f"exponential needs rewards of one sign, but their rate runs from {rate.min():.3g} to"
            f" {rate.max():.3g}. Take out any constant that was added to them, or leave it off."
        )
    inputs = torch.nn.functional.pad(observation.reshape(len(rate), -1).double(), (1, 0), value=1.0)
    paid = rate != 0
    slopes = inputs[paid].pinverse() @ rate[paid].abs().log()
    slopes[0] = -(inputs[:, 1:] @ slopes[1:]).mean()
    return tuple(slopes.tolist()), (inputs @ slopes).exp()


def _lookahead(discount_rate: float, horizon: float | None) -> float:
    return 1 / (discount_rate + (1 / horizon if horizon else 0.0))
