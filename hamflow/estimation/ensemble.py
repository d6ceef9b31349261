"""Several small regressions in one batched network, each fitted to a resample of a log."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding, pad, silu, softplus

from hamflow.modules.observations import Normalizer, Whitener

MEMBERS, WIDTH = 8, 48
BATCH_SIZE, LEARNING_RATE = 64, 2e-2
ROWS_PER_STEP, LEAST_STEPS, MOST_STEPS = 40, 200, 1_500
CHECKED_ROWS = 8_192
ROWS_PER_SLOPE = 10
"""A column with fewer values than this for each input gets no slopes from least squares."""
RIDGE = 0.01
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
"""How much of the layers' answer may be kept."""
LARGEST_RESIDUAL = 8.0


class Prediction(NamedTuple):
    """Each is `[members, rows, columns]`."""

    chance: Tensor
    """That the column is not exactly zero. Most changes of a set point are, for example."""
    mean: Tensor
    """Its mean where it is not."""
    spread: Tensor
    """Its mean absolute deviation there, in a row of length 1."""


class Ensemble(nn.Module):
    """Predicts the columns of `targets` from `inputs`.

    A linear path is solved exactly, and layers learn what it leaves. Of their answer each column
    keeps only the share that helps on rows which a member has not seen. So a linear system is
    fitted as precisely as by least squares, however noisy it is.

    `counts`, `[members, rows]`, says how often each member's resample has each row. A row's noise
    falls with the root of its `lengths`, `[rows, 1]`, as that of a speed does.
    """

    residuals: Tensor
    """A sample of the errors in units of the spread, `[rows, columns]`, to draw noise from."""

    def __init__(self, inputs: Tensor, targets: Tensor, lengths: Tensor, counts: Tensor) -> None:
        super().__init__()
        self.standard, self.whitener = Normalizer(inputs.shape[1]), Whitener(inputs.shape[1])
        self.standard.include(inputs)
        self.whitener.include(inputs)
        sizes = [(self.whitener.size, WIDTH), (WIDTH, WIDTH), (WIDTH, 3 * targets.shape[1])]
        self.weights = nn.ParameterList(
            gain * torch.randn(MEMBERS, *size) / size[0] ** 0.5
            for size, gain in zip(sizes, (1.0, 1.0, 0.02), strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, size[1]) for size in sizes)
        self.kept = torch.ones(3, 1, 1, targets.shape[1])

        occurs, features, plain = (targets != 0).float(), self.whitener(inputs), self._plain(inputs)
        self.odds, weights = occurs.mean(0).logit().clamp(-20, 20), occurs * lengths
        self.slopes = torch.stack([_least_squares(plain, targets, weights, x) for x in counts])
        squares = weights * (targets - plain @ self.slopes.mean(0)).square()
        self.unit = (squares.sum(0) / occurs.sum(0).clamp(min=1)).sqrt()
        self.unit = self.unit.clamp(min=1e-5 * targets.abs().amax(0) + 1e-30)
        left = occurs * (targets - plain @ self.slopes) / self.unit

        self._descend(features, left, occurs, lengths, counts)
        self.requires_grad_(False)
        self._polish(features, left, weights, counts)
        rows = torch.randperm(len(inputs))[:CHECKED_ROWS]
        self._shrink(features[rows], left[:, rows], occurs[rows], lengths[rows], counts[:, rows])
        self._keep_residuals(inputs[rows], targets[rows], lengths[rows], counts[:, rows])

    def forward(self, inputs: Tensor) -> Prediction:
        """`inputs` are `[members, rows, size]`, or `[rows, size]` for all members alike."""
        odds, mean, log_spread = self.kept * self._layers(self.whitener(inputs))
        mean = self._plain(inputs) @ self.slopes + self.unit * mean
        return Prediction((self.odds + odds).sigmoid(), mean, self.spread_unit * log_spread.exp())

    def unseen(self, inputs: Tensor, counts: Tensor) -> Prediction:
        """For each row, `[rows, columns]`, the mean over the members that were not fitted to it."""
        weights = ((counts == 0) + 1e-6)[..., None]
        return Prediction(*((weights * each).sum(0) / weights.sum(0) for each in self(inputs)))

    def drawn(self, found: Prediction, draws: Tensor, lengths: Tensor) -> Tensor:
        """Values as they might be logged, from uniform `draws`, `[rows, 1 + columns]`."""
        noise = self.residuals[(draws[:, 0] * len(self.residuals)).long()]
        return (found.mean + found.spread * noise / lengths.sqrt()) * (draws[:, 1:] < found.chance)

    def _plain(self, inputs: Tensor) -> Tensor:
        return pad(self.standard(inputs), (0, 1), value=1.0)

    def _hidden(self, features: Tensor, members: slice = slice(None)) -> Tensor:
        hidden = features.expand(len(self.biases[0][members]), -1, -1)
        for depth in range(2):
            hidden = silu(self.biases[depth][members].baddbmm(hidden, self.weights[depth][members]))
        return hidden

    def _layers(self, features: Tensor) -> Tensor:
        """`[3, members, rows, columns]`."""
        outputs = self.biases[2].baddbmm(self._hidden(features), self.weights[2])
        return outputs.clamp(-20, 20).unflatten(-1, (3, -1)).movedim(-2, 0).contiguous()

    @torch.enable_grad()
    def _descend(
        self, features: Tensor, left: Tensor, occurs: Tensor, lengths: Tensor, counts: Tensor
    ) -> None:
        steps = min(MOST_STEPS, max(LEAST_STEPS, len(features) // ROWS_PER_STEP))
        adam = torch.optim.Adam(self.parameters(), betas=(0.9, 0.99), fused=True)
        picks = counts.multinomial(steps * BATCH_SIZE, replacement=True).split(BATCH_SIZE, 1)
        members, roots = torch.arange(MEMBERS)[:, None], lengths.sqrt()
        for step, rows in enumerate(picks):
            odds, mean, log_spread = self._layers(embedding(rows, features))
            error = (left[members, rows] - mean) * embedding(rows, roots)
            precision, counted = (-log_spread.detach()).clamp(max=5).exp(), embedding(rows, occurs)
            # Errors count for more where they are small, but by less than a likelihood would have
            # it, which gives up on whatever is hard to fit at first.
            surprise = (1 - error.detach().abs() * precision).clamp(min=-LARGEST_RESIDUAL)
            loss = (counted * (error.square() * precision + log_spread * surprise)).mean()
            loss = loss + binary_cross_entropy_with_logits(self.odds + odds, counted)
            adam.zero_grad()
            loss.backward()
            adam.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 20, 1 - step / steps)
            adam.step()

    def _polish(self, features: Tensor, left: Tensor, weights: Tensor, counts: Tensor) -> None:
        """Solve the last layer of the means exactly, which spares most steps of the descent."""
        means = slice(weights.shape[1], 2 * weights.shape[1])
        for member, count in enumerate(counts):
            rows = count > 0
            hidden = pad(
                self._hidden(features[rows], slice(member, member + 1))[0], (0, 1), value=1
            )
            weight, bias = self.weights[2][member, :, means], self.biases[2][member, :, means]
            error = left[member, rows] - hidden[:, :-1] @ weight - bias
            change = _least_squares(hidden, error, weights[rows], count[rows])
            weight += change[:-1]
            bias += change[-1]

    def _shrink(
        self, features: Tensor, left: Tensor, occurs: Tensor, lengths: Tensor, counts: Tensor
    ) -> None:
        odds, mean, log_spread = self._layers(features)
        unseen = (counts == 0).float()[..., None]

        def average(figures: Tensor, weights: Tensor = unseen * occurs) -> Tensor:
            return (weights * figures).sum((0, 1)) / weights.sum((0, 1)).clamp(min=1)

        def best(losses: list[Tensor]) -> Tensor:
            return torch.tensor(SHARES)[torch.stack(losses).argmin(0)]

        self.kept[1] = best([average(lengths * (left - x * mean).square()) for x in SHARES])
        error = (left - self.kept[1] * mean).abs() * lengths.sqrt()
        logs = [x * log_spread for x in SHARES]
        self.kept[2] = best([average(error / x.exp()).log() + average(x) for x in logs])
        logits = [(2 * occurs - 1) * (self.odds + x * odds) for x in SHARES]
        self.kept[0] = best([average(softplus(-x), unseen) for x in logits])
        level = average(error / (self.kept[2] * log_spread).exp())
        self.spread_unit = self.unit * level.clamp(min=1e-6)

    def _keep_residuals(
        self, inputs: Tensor, targets: Tensor, lengths: Tensor, counts: Tensor
    ) -> None:
        _, mean, spread = self.unseen(inputs, counts)
        self.residuals = (targets - mean) * lengths.sqrt() / spread.clamp(min=1e-30)
        for column, occurs in zip(self.residuals.T, (targets != 0).T, strict=True):
            known = column[occurs] if occurs.any() else torch.zeros(1)
            column[~occurs] = known[torch.randint(len(known), (int((~occurs).sum()),))]
        self.residuals.clamp_(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
        self.residuals -= self.residuals.mean(0)


def resampled(blocks: Tensor) -> Tensor:
    """The `counts` of a bootstrap that draws whole blocks. They are numbered from 0."""
    total = int(blocks[-1]) + 1
    drawn = torch.randint(total, (MEMBERS, total))
    return torch.zeros(MEMBERS, total).scatter_add_(1, drawn, torch.ones(drawn.shape))[:, blocks]


def _least_squares(inputs: Tensor, targets: Tensor, weights: Tensor, count: Tensor) -> Tensor:
    """Slopes, `[inputs, columns]`, under each column's `weights`. The last input is constant."""
    size, inputs = inputs.shape[1], inputs.double()
    slopes, is_dense = torch.zeros(size, targets.shape[1]), (weights > 0).all(0)
    groups = [is_dense.nonzero()[:, 0], *(~is_dense & weights.any(0)).nonzero()]
    for columns in filter(len, groups):
        weight = weights[:, columns[0]]
        is_scarce = weight.count_nonzero() < ROWS_PER_SLOPE * size
        ridge = torch.tensor([1e12 if is_scarce else RIDGE] * (size - 1) + [1e-9]).diag()
        # A member that drew none of a rare column's values falls back on all of them.
        weighted = inputs.T * (weight * (count + 1e-4))
        found = torch.linalg.solve(
            weighted @ inputs + ridge, weighted @ targets[:, columns].double()
        )
        slopes[:, columns] = found.float()
    return slopes
