"""A batch of holds, and the estimates of q that they give for a value function."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hamflow.formulas import rates


@dataclass(frozen=True)
class Holds:
    """Transitions as columns `[rows]`. Methods take V at the `points`, `[points, rows]`."""

    points: Tensor
    """The observations at the start, at the end and, for Richardson, at the midpoint."""
    duration: Tensor
    reward: Tensor
    """The integral of the reward rate, undiscounted."""
    lump: Tensor
    part: Tensor
    """The time to the midpoint, or 0."""
    part_reward: Tensor
    terminated: Tensor
    discount_rate: float

    @property
    def has_midpoints(self) -> bool:
        return len(self.points) == 3

    @property
    def extrapolates(self) -> Tensor:
        """The rows where extrapolating is right.

        Richardson weights the end of a hold by −1, so it would reward a crash or punish a bonus.
        """
        inside = (self.part > 0) & (self.part < self.duration)
        return inside & ~self.terminated & (self.lump == 0)

    def plain(self, values: Tensor) -> Tensor:
        """The plain estimate of q."""
        beta, part = self.discount_rate, self.part
        first = torch.where(part > 0, self.part_reward, 0.0)
        earned = (
            rates.discounted_reward(first, part, beta)
            + rates.discounted_reward(self.reward - first, self.duration - part, beta, start=part)
            + self.lump * rates.discount(self.duration, beta)
        )
        return self._over_whole(earned, values)

    def correction(self, values: Tensor, corrections: Tensor) -> Tensor:
        """What to add to `plain(values)` to estimate the continuous-time q of V + D.

        It is Richardson's estimate for V minus the plain one, plus the plain estimate of LD − βD.
        D is O(u), so the sum has bias O(u²), and it is monotone in D as Richardson's is not in V.
        """
        earned = rates.discounted_reward(self.part_reward, self.part, self.discount_rate)
        whole, nothing = self.plain(values), torch.zeros_like(earned)
        split = self.part / self.duration
        defect = rates.richardson(self._over_part(earned, values), whole, split) - whole
        return torch.where(
            self.extrapolates,
            defect + self._over_part(nothing, corrections),
            self._over_whole(nothing, corrections),
        )

    def correction_to(self, exact: Tensor, values: Tensor, corrections: Tensor) -> Tensor:
        """As `correction`, with the `exact` q of V in place of Richardson's estimate."""
        defect = torch.where(self.terminated, 0.0, exact - self.plain(values))
        return defect + self._over_whole(torch.zeros_like(exact), corrections)

    def _over_whole(self, earned: Tensor, values: Tensor) -> Tensor:
        end = torch.where(self.terminated, 0.0, values[1])
        return rates.plain(earned, values[0], end, self.duration, self.discount_rate)

    def _over_part(self, earned: Tensor, values: Tensor) -> Tensor:
        return rates.plain(earned, values[0], values[2], self.part, self.discount_rate)
