"""What the networks see of an observation."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from hamflow.formulas import rates

TimeForm = Literal["left", "phase", "both", "deadline"]
MOST_WHITENED = 256
"""Larger observations are only standardised, since whitening costs the square of their size."""
TAIL = 0.01
"""The share of rows at each end that count as no further out than the others."""
PERIODS = (3.5, 7.0, 14.0)
"""Of the waves of a count."""
FINEST_VARIANCE = 1e-4
"""Of a standardised direction. A smaller one is not magnified any further."""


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


class Whitener(Normalizer):
    """Gives the standardised observation and, beside it, the same with its correlations removed.

    What matters in tracking is a small difference of two large entries, which only the second
    shows. Both grow logarithmically far out, so that an outlier cannot swamp a network. The
    entries at `counts` are whole numbers, and also come as waves, which tell neighbours apart.
    """

    whitening: Tensor | None
    waves: Tensor | None

    def __init__(
        self, size: int, time: TimeFeatures | None = None, counts: tuple[int, ...] = ()
    ) -> None:
        super().__init__(size, time)
        is_small = self.size <= MOST_WHITENED
        self.register_buffer("whitening", torch.eye(self.size) if is_small else None)
        picks = (torch.arange(size)[:, None] == torch.tensor(counts)).float()
        waves = torch.kron(picks, 2 * torch.pi / torch.tensor([PERIODS])) if counts else None
        self.register_buffer("waves", waves)
        self.size += is_small * self.size + 2 * len(counts) * len(PERIODS)

    def forward(self, observation: Tensor) -> Tensor:
        standard = super().forward(observation)
        features = [3 * torch.asinh(standard / 3)]
        if self.whitening is not None:
            features.append(torch.asinh(standard @ self.whitening))
        if self.waves is not None:
            angles = observation @ self.waves
            features += [angles.sin() / 2, angles.cos() / 2]
        return torch.cat(features, -1)

    @torch.no_grad()
    def include(self, observations: Tensor, share: float = 1.0) -> None:
        """Move the statistics that `share` of the way to those of a batch."""
        rows = observations.reshape(-1, len(self.mean))
        rows = rows[:: 1 + len(rows) // 16_384]
        mean, deviation = _centre_and_deviation(rows.double())
        self.mean.lerp_(mean.float(), share)
        # An entry that has not varied beyond rounding is not magnified, and keeps any scale it has.
        idle = 1 / self.scale if share < 1 else torch.where(mean != 0, mean.abs(), 1.0)
        deviation = torch.where(deviation > 1e-6 * mean.abs(), deviation, idle)
        self.scale.copy_(self.scale.log().lerp(-deviation.log().float(), share).exp())
        if self.whitening is not None:
            standard = super().forward(rows).double()
            # Rows count by their direction, so that a few far ones do not decide.
            standard = standard * (2 / (1 + standard.square().mean(1, keepdim=True))).sqrt()
            variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
            whitening = axes * (variances + FINEST_VARIANCE).rsqrt() @ axes.T
            self.whitening.lerp_(whitening.float(), share)


def _centre_and_deviation(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column without its tails or, where only the tails vary, with them."""
    count = 1 + int(TAIL * len(rows))
    low, high = (rows.topk(count, 0, largest=side).values[-1] for side in (False, True))
    inner = torch.where(low < high, rows.clamp(low, high), rows)
    deviation = inner.std(0, correction=0)
    # Where a few wild episodes are all the spread, the others must still be told apart.
    ordered = rows[:: 1 + len(rows) // 512].sort(0).values
    below, above = ordered[len(ordered) // 8], ordered[-1 - len(ordered) // 8]
    bulk = torch.where(below < above, (above - below).clamp(min=deviation / 30), deviation)
    narrow = torch.minimum(deviation, bulk)
    return inner.clamp(below - 3 * narrow, above + 3 * narrow).mean(0), narrow
