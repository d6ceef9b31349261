"""The jumps of an SDE over one integration step."""

import torch
from torch import Generator, Tensor

from hamflow.errors import DivergenceError, SettingError
from hamflow.problems import Jump

MOST_JUMPS = 1_000
"""The most jumps that a lane may take in one integration step."""


def jump_rates(jumps: tuple[Jump, ...], state: Tensor, action: Tensor) -> Tensor:
    """How often each kind of jump comes, `[count, kinds]`, per unit of time."""
    rates = torch.stack([jump.rate(state, action) for jump in jumps], -1).to(state.dtype)
    if not (valid := ((rates >= 0) & rates.isfinite()).all(-1)).all():
        lane = int((~valid).nonzero()[0])
        raise SettingError(
            f"The jump rates are {rates[lane].tolist()} in state {state[lane].tolist()} under"
            f" action {action[lane].tolist()}. Return finite rates, zero or more."
        )
    # A mask leaves −0.0, whose wait would be −∞.
    return rates.abs()


def jumps_over(
    jumps: tuple[Jump, ...], state: Tensor, action: Tensor, span: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """The change in the state and the reward from the jumps within each lane's `span`.

    Jumps come one by one, and each sees the state that the one before left. So a rate that falls
    to zero at a limit keeps the state within it, however long the span.
    """
    change, earned = torch.zeros_like(state), torch.zeros_like(span)
    lanes, left = torch.arange(len(state)), span
    for _ in range(MOST_JUMPS):
        rates = jump_rates(jumps, state, action)
        waits = torch.empty_like(rates).exponential_(generator=generator) / rates
        wait, kind = waits.min(-1)
        comes = (wait < left).nonzero()[:, 0]
        if not len(comes):
            return change, earned
        lanes, left, kind = lanes[comes], (left - wait)[comes], kind[comes]
        state, action = state[comes], action[comes]
        size = torch.zeros_like(state)
        for index, jump in enumerate(jumps):
            is_chosen = kind == index
            size += torch.where(is_chosen[:, None], jump.size(state, action, generator), 0.0)
            if jump.reward is not None:
                reward = torch.where(is_chosen, jump.reward(state, action), 0.0)
                earned.index_add_(0, lanes, reward.to(earned))
        state = state + size
        change.index_add_(0, lanes, size)
    raise DivergenceError(
        f"A lane took over {MOST_JUMPS:,} jumps in one integration step of {span.max():.3g}, and"
        f" reached {state[0].tolist()}. Check that the jump rates are per the clock's time unit; if"
        " they are, lower max_step."
    )
