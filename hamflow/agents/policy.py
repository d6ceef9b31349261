"""A model's deterministic policy on its own, as it is deployed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hamflow.action_forms import map_parts
from hamflow.actions import in_user_form
from hamflow.envs.harness import Harness
from hamflow.layouts import Layout
from hamflow.modules.model import Model

NO_CHOICE = -(2**63)
"""What stands for NaN in a discrete action. Unlike −1, it is neither a choice nor an index."""


class Policy(nn.Module):
    """From a batch of each entry of raw observations to the actions, in the user's form."""

    def __init__(self, model: Model, layout: Layout, harness: Harness | None) -> None:
        super().__init__()
        self.model, self.layout, self.harness = model, layout, harness

    def forward(self, *entries: Tensor) -> Any:
        seen = self.layout.join(entries, torch).nan_to_num()
        if self.harness is not None:
            # It has no state, and only adds its price.
            state = seen.new_zeros(seen.shape[0], self.harness.state_size)
            seen = self.harness.observe(state, seen, state[:, :1])[0]
        return unless_invalid(entries, in_user_form(self.model.actions, self.model.act(seen)))


class StatefulPolicy(nn.Module):
    """After the entries it takes the state, dt and any start action. It returns the actions and the
    next state. A row that is not finite leaves its state as it was."""

    def __init__(self, model: Model, harness: Harness) -> None:
        super().__init__()
        self.model, self.harness = model, harness

    def forward(self, *given: Tensor) -> tuple[Any, Tensor]:
        harness, plan = self.harness, self.harness.plan
        count, clean = len(plan.layout.entries), [each.nan_to_num() for each in given]
        before, dt, *base = clean[count:]
        base = [each.clamp(harness.low, harness.high) for each in base]
        observation, elapsed = plan.layout.join(clean[:count], torch), dt.clamp(min=0)[:, None]
        seen, state = harness.observe(before, observation, elapsed, *base)
        action, state = harness.command(state, self.model.act(seen), elapsed, *base)
        state = torch.where(_is_invalid(given)[:, None], given[count], state)
        return unless_invalid(given, in_user_form(plan.actions, action)), state


def _is_invalid(entries: Sequence[Tensor]) -> Tensor:
    flags = [(~entry.isfinite()).float().unsqueeze(-1).flatten(1) for entry in entries]
    return torch.cat(flags, 1).sum(1) > 0


def unless_invalid(entries: Sequence[Tensor], actions: Any) -> Any:
    """`actions`, with NaN or `NO_CHOICE` in each row where one of the `entries` is not finite.

    An exported policy cannot raise an error, and a search or a clamp makes an action even of NaN.
    """
    is_invalid = _is_invalid(entries)

    def marked(part: Tensor) -> Tensor:
        where = is_invalid.reshape(-1, *[1] * (part.ndim - 1))
        if part.is_floating_point():
            return part.masked_fill(where, torch.nan)
        return part.long().masked_fill(where, NO_CHOICE)

    return map_parts(marked, actions)
