"""Model-free estimates of the advantage rate q = r + LV − βV from one hold.

Durations are in the user's time unit, and `discount_rate` is per that unit. A *reward* is an
amount (reward rate × time); a *rate* is per unit of time.
"""

import torch
from torch import Tensor


def discount(duration: Tensor, discount_rate: float) -> Tensor:
    """What a unit paid after `duration` is worth now, e^(−βu)."""
    return torch.exp(-discount_rate * duration)


def mean_discount(duration: Tensor, discount_rate: float) -> Tensor:
    """The discount averaged over a hold, (1 − e^(−βu))/(βu), and 1 where βu = 0."""
    decay = discount_rate * duration
    # Compiled kernels take expm1(x) as exp(x) − 1, which loses all its digits on short holds.
    # 1 − e^(−x) = 2t/(1 + t) with t = tanh(x/2) keeps them.
    half = torch.tanh(decay / 2)
    return torch.where(decay > 0, 2 * half / ((1 + half) * decay), 1.0)


def hold_weight(duration: Tensor, discount_rate: float) -> Tensor:
    """Discounted length of a hold, ∫₀ᵘ e^(−βs) ds, in time units."""
    return duration * mean_discount(duration, discount_rate)


def discounted_reward(
    reward: Tensor, duration: Tensor, discount_rate: float, start: Tensor | None = None
) -> Tensor:
    """Present worth of a reward earned evenly over `duration`, beginning `start` from now."""
    worth = reward * mean_discount(duration, discount_rate)
    return worth if start is None else worth * discount(start, discount_rate)


def plain(
    reward: Tensor, value: Tensor, next_value: Tensor, duration: Tensor, discount_rate: float
) -> Tensor:
    """(R + e^(−βu) V(X_u) − V(x))/u for a discounted reward R. Its bias is O(u)."""
    # Subtracting the values first keeps the digits that the division by u magnifies.
    change = next_value - value - discount_rate * hold_weight(duration, discount_rate) * next_value
    return (reward + change) / duration


def richardson(part_rate: Tensor, whole_rate: Tensor, split: Tensor | float = 0.5) -> Tensor:
    """Extrapolate to u = 0 from the plain estimates of a hold and of its first part.

    `split` is the part's share θ of the hold. The bias of (q^(θu) − θqᵘ)/(1 − θ) is O(u²).
    """
    return (part_rate - split * whole_rate) / (1 - split)
