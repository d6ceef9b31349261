"""The temperature of a soft policy, fixed or tuned."""

import torch
from torch import Tensor, nn

from hamflow.errors import require_positive


class Temperature(nn.Module):
    """α, in reward per unit of time.

    With a `target_entropy`, in nats and in the user's action units, `value` is only its start.
    """

    start: Tensor
    fall: Tensor
    """How far below `target_entropy` the aim is at present."""

    def __init__(self, value: float, target_entropy: float | None = None) -> None:
        super().__init__()
        require_positive("temperature", value, or_zero=True)
        self.soft, self.target_entropy = value > 0, target_entropy
        tuned = target_entropy is not None
        self.register_buffer("start", torch.tensor(float(value)), persistent=tuned)
        self.register_buffer("fall", torch.zeros(()), persistent=False)
        self.log_factor = nn.Parameter(torch.zeros(())) if tuned else None

    def forward(self) -> Tensor:
        if self.log_factor is None:
            return self.start
        return self.start * self.log_factor.detach().exp()

    def loss(self, log_prob: Tensor) -> Tensor:
        """Descending it raises α while the entropy is below its target, and lowers it above."""
        assert self.log_factor is not None and self.target_entropy is not None
        return self.log_factor * (-log_prob.detach().mean() - self.target_entropy + self.fall)
