"""What the networks see of an observation."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from hamflow import rates

TimeForm = Literal["left", "phase", "both", "deadline"]


class TimeFeatures(nn.Module):
    """Features of the elapsed time t, `[..., 1]`, in a problem with a horizon T.

    "left" is the discounted time that remains, which is level while the horizon is too far to
    matter. "phase" is the cosine and the sine of 2πt/T, which cannot tell the start from the end.
    "deadline" is the time left and its logarithm, which resolves the last moments.
    """

    horizon: Tensor

    def __init__(self, horizon: float, discount_rate: float, form: TimeForm) -> None:
        super().__init__()
        self.register_buffer("horizon", torch.tensor(float(horizon)))
        self.discount_rate, self.form = discount_rate, form
        self.size = {"left": 1, "phase": 2, "both": 3, "deadline": 2}[form]

    def forward(self, elapsed: Tensor) -> Tensor:
        features = []
        if self.form != "phase":
            left = rates.hold_weight(self.horizon - elapsed, self.discount_rate)
            features.append(3 * left / rates.hold_weight(self.horizon, self.discount_rate) - 2)
        if self.form == "deadline":
            features.append(((1 - elapsed / self.horizon).clamp(min=0) + 0.01).log() + 1)
        elif self.form != "left":
            angle = 2 * math.pi * elapsed / self.horizon
            features += [angle.cos(), angle.sin()]
        return torch.cat(features, -1)


class Normalizer(nn.Module):
    """Centres and scales observations by the statistics of all that it has been shown.

    With `time`, the last entry is the elapsed time, and its features take its place. `size` counts
    the outputs.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, size: int, time: TimeFeatures | None = None) -> None:
        super().__init__()
        self.time, self.size = time, size + (time.size - 1 if time else 0)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, observation: Tensor) -> Tensor:
        scaled = (observation - self.mean) * self.scale
        if self.time is None:
            return scaled
        return torch.cat([scaled[..., :-1], self.time(observation[..., -1:])], -1)

    @torch.no_grad()
    def include(self, observations: Tensor) -> None:
        """Add a batch to the statistics."""
        rows = observations.reshape(-1, len(self.mean)).double()
        self.count += len(rows)
        share, shift = len(rows) / self.count, rows.mean(0) - self.mean
        self.variance.lerp_(rows.var(0, correction=0), share)
        self.variance += share * (1 - share) * shift.square() * (share < 1)
        self.mean += share * shift
        # An entry that has not varied beyond rounding is not magnified.
        deviation = self.variance.sqrt()
        size = torch.where(self.mean != 0, self.mean.abs(), 1.0)
        self.scale.copy_(1 / torch.where(deviation > 1e-6 * self.mean.abs(), deviation, size))
