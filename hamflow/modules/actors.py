"""Policies as networks, for action sets too large to search."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hamflow.actions import Box
from hamflow.modules.layers import ActionScale
from hamflow.modules.support import Support

LOG_DEVIATION_RANGE = (-8.0, 1.0)
LEAST_INWARD_SLOPE = 0.1


class _ReturningTanh(torch.autograd.Function):
    """tanh, with a floor under its slope wherever descent leads away from a bound.

    No entropy keeps a deterministic actor off the bounds, and there tanh's own slope rounds to 0.
    An actor that an early, wrong critic sent there would stay.
    """

    @staticmethod
    def forward(ctx: Any, raw: Tensor) -> Tensor:
        unit = raw.tanh()
        ctx.save_for_backward(unit)
        return unit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (unit,) = ctx.saved_tensors
        return gradient * torch.maximum(1 - unit * unit, LEAST_INWARD_SLOPE * (gradient * unit > 0))


def squashed_log_prob(raw: Tensor, noise: Tensor, log_deviation: Tensor) -> Tensor:
    """Log-density of tanh(raw) on [−1, 1], where raw = mean + deviation × noise.

    It never inverts tanh, so it stays right where the action has rounded to a bound.
    """
    # Compiled, softplus takes one entry at a time.
    log_slope = 2 * (math.log(2) - raw.abs() - torch.log(1 + torch.exp(-2 * raw.abs())))
    gaussian = -0.5 * noise.square() - log_deviation - 0.5 * math.log(2 * math.pi)
    return (gaussian - log_slope).sum(-1)


class SquashedGaussian(nn.Module):
    """A Gaussian passed through tanh into a box. `body` gives its mean and its spread.

    With a `support`, the box is that of each state. Training then takes densities as if it were
    stretched to the whole box, so that a target entropy can be met however narrow it is.
    """

    def __init__(
        self, body: nn.Module, box: Box, *, stochastic: bool, support: Support | None = None
    ) -> None:
        super().__init__()
        self.body = body
        self.scale = ActionScale(box)
        self.stochastic, self.support = stochastic, support

    def forward(self, observation: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """An action that gradients pass through, and its log-density in the user's units.

        `noise` is standard normal. By default each row draws its own, which any axes before the
        rows share. An actor that is not stochastic gives its mode, and 0.
        """
        if not self.stochastic:
            action = self.mode(observation)
            return action, torch.zeros_like(action[..., 0])
        mean, log_deviation = self._gaussian(observation)
        if noise is None:
            noise = torch.randn(mean.shape[-2:], dtype=mean.dtype, device=mean.device)
        raw = mean + log_deviation.exp() * noise
        return self._placed(observation, raw.tanh()), self._log_prob(raw, noise, log_deviation)

    def action(self, observation: Tensor, noise: Tensor) -> Tensor:
        """The action under standard normal `noise`, without its density."""
        mean, log_deviation = self._gaussian(observation)
        return self._placed(observation, mean.addcmul(log_deviation.exp(), noise).tanh())

    def mode(self, observation: Tensor) -> Tensor:
        """The action without noise."""
        return self._squashed(observation, self._gaussian(observation)[0])

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        """The log-density of a given action within the bounds, in the user's units."""
        mean, log_deviation = self._gaussian(observation)
        edge = 1 - torch.finfo(action.dtype).eps
        low, high = self._bounds(observation)
        radius = ((high - low) / 2).clamp(min=1e-6 * self.scale.radius)
        raw = ((action - low) / radius - 1).clamp(-edge, edge).atanh()
        log_prob = squashed_log_prob(raw, (raw - mean) / log_deviation.exp(), log_deviation)
        is_outside = ((action < low) | (action > high)).any(-1)
        return (log_prob - radius.log().sum(-1)).masked_fill(is_outside, -torch.inf)

    def _bounds(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        if self.support is None:
            return self.scale.low, self.scale.high
        return self.support.bounds(observation, self.scale)

    def _squashed(self, observation: Tensor, raw: Tensor) -> Tensor:
        # A recorded or exported policy cannot call back into Python.
        squash = _ReturningTanh.apply if torch.is_grad_enabled() else torch.tanh
        return self._placed(observation, squash(raw))

    def _placed(self, observation: Tensor, unit: Tensor) -> Tensor:
        return torch.lerp(*self._bounds(observation), (unit + 1) / 2)

    def _gaussian(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.body(observation).chunk(2, -1)
        least, most = LOG_DEVIATION_RANGE
        return mean, least + (most - least) * (spread + 1.5).sigmoid()

    def _log_prob(self, raw: Tensor, noise: Tensor, log_deviation: Tensor) -> Tensor:
        return squashed_log_prob(raw, noise, log_deviation) - self.scale.radius.log().sum()


class TwoProposals(SquashedGaussian):
    """A deterministic actor with two answers, which begin on opposite sides of the box.

    Each climbs its own peak of q, and q chooses between them. One smooth network could neither
    leave a lower peak nor jump from one to the other where the best action does.
    """

    def mode(self, observation: Tensor) -> Tensor:
        """`[2, rows, size]`."""
        first, second = self.body(observation).chunk(2, -1)
        return self._squashed(observation, torch.stack([first - 0.5, second + 0.5]))
