"""A model's deterministic policy on its own, as it is deployed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hamflow.action_forms import map_parts
from hamflow.actions import in_user_form
from hamflow.modules.model import Model

__all__ = ["NO_CHOICE", "Policy", "in_user_form", "unless_invalid"]

NO_CHOICE = -(2**63)
"""What stands for NaN in a discrete action. Unlike −1, it is neither a choice nor an index."""


class Policy(nn.Module):
    """From observations `[rows, size]` to actions, in the user's form."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, observation: Tensor) -> Any:
        return in_user_form(self.model.actions, self.model.act(observation))


def unless_invalid(entries: Sequence[Tensor], actions: Any) -> Any:
    """`actions`, with NaN or `NO_CHOICE` in each row where one of the `entries` is not finite.

    An exported policy cannot raise an error, and a search or a clamp makes an action even of NaN.
    """
    flags = [(~entry.isfinite()).float().unsqueeze(-1).flatten(1) for entry in entries]
    is_invalid = torch.cat(flags, 1).sum(1) > 0

    def marked(part: Tensor) -> Tensor:
        where = is_invalid.reshape(-1, *[1] * (part.ndim - 1))
        if part.is_floating_point():
            return part.masked_fill(where, torch.nan)
        return part.long().masked_fill(where, NO_CHOICE)

    return map_parts(marked, actions)
