"""A model's deterministic policy on its own, as it is deployed."""

import warnings
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from hamflow.actions import ActionSet, Box
from hamflow.modules.grid import ActionGrid
from hamflow.modules.layers import ActionScale
from hamflow.modules.model import Model
from hamflow.modules.own import OwnBody

WORTH_RECORDING = 1_000


class Policy(nn.Module):
    """From observations `[rows, size]` to actions, `for_user` in their shape or numbering."""

    def __init__(self, model: Model, *, for_user: bool = True) -> None:
        super().__init__()
        self.model, self.for_user = model, for_user

    def forward(self, observation: Tensor) -> Tensor:
        action = self.model.act(observation)
        return in_user_form(self.model.actions, action) if self.for_user else action


def in_user_form(actions: ActionSet, rows: Tensor) -> Tensor:
    if isinstance(actions, Box):
        return rows if actions.shape is None else rows.reshape(-1, *actions.shape)
    return rows + actions.start if actions.start else rows


class Repeated:
    """Calls `policy`, and a recording of it once that would have repaid its making."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy, self._calls = policy, 0
        self._recordings: dict[torch.Size, Callable[..., Any]] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        self._calls += 1
        if self._calls == WORTH_RECORDING and inputs[0].is_cpu:
            self._recordings[inputs[0].shape] = recorded(self._policy, *inputs)
        return self._recordings.get(inputs[0].shape, self._policy.forward)(*inputs)


def recorded(policy: nn.Module, *example: Tensor) -> Callable[..., Any]:
    """`policy` as one call for inputs shaped like `example`. It reads the present weights.

    On a few rows most of the time goes to Python. TorchScript is deprecated, but its successors
    either keep that cost or take seconds to compile. Where torch no longer has it, the policy is
    called as it is.
    """
    if not all(hasattr(getattr(torch, "jit", None), name) for name in ("trace", "freeze")):
        return policy.forward
    parts = dict(policy.named_modules(remove_duplicate=False))
    if any(isinstance(x, OwnBody) for x in parts.values()):
        # A recording would fix the branches that a user's network took.
        return policy.forward
    # All that follows from the set of actions alone is worked out once.
    changing = [
        f"{path}.{name}"
        for path, part in parts.items()
        if not isinstance(part, ActionGrid | ActionScale)
        for name, _ in chain(
            part.named_parameters(recurse=False), part.named_buffers(recurse=False)
        )
    ]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        trace = torch.jit.trace(policy, example, check_trace=False)
        return torch.jit.freeze(trace.eval(), changing, optimize_numerics=False).forward
