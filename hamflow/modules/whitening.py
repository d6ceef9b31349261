"""Observations as `picard`'s networks see them, by statistics that follow the data."""

import torch
from torch import Tensor

from hamflow.modules.observations import Normalizer, TimeFeatures

MOST_WHITENED = 256
"""Larger observations are only standardised, since whitening costs the square of their size."""
TAIL = 0.01
"""The share of rows at each end that count as no further out than the others."""
PERIODS = (3.5, 7.0, 14.0)
"""Of the waves of a count."""
FINEST_VARIANCE = 1e-4
"""Of a standardised direction. A smaller one is not magnified any further."""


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
