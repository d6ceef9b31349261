"""A problem's coefficients, sampled at many actions in each state."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from hamflow.actions import ActionSet, Choices
from hamflow.errors import SettingError
from hamflow.problems import Problem

# Pairs of a state and an action in one batch: few enough for the temporaries to stay in cache.
BATCH_PAIRS = 2**15


class ActionNodes(NamedTuple):
    """Actions that stand for the whole set, and their weights in an integral over it."""

    actions: Tensor
    weights: Tensor


class Coefficients(NamedTuple):
    """r as `[count, actions]`; b and σ² as `[count, actions, n]`."""

    reward_rate: Tensor
    drift: Tensor
    variance: Tensor


def action_nodes(actions: ActionSet, panels: int) -> ActionNodes:
    """Every choice, or Simpson's rule on `panels` pairs of intervals, which includes the bounds."""
    if isinstance(actions, Choices):
        return ActionNodes(torch.arange(actions.size), torch.ones(actions.size).double())
    (low,), (high,) = actions.low, actions.high
    nodes = torch.linspace(low, high, 2 * panels + 1, dtype=torch.float64)
    weights = torch.full_like(nodes, 2.0)
    weights[1::2], weights[[0, -1]] = 4.0, 1.0
    return ActionNodes(nodes[:, None], weights * (high - low) / (6 * panels))


def batches(count: int, actions: int) -> Iterator[slice]:
    """Split `count` states, each to be paired with `actions` actions. There is always one batch."""
    size = max(1, BATCH_PAIRS // actions)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


def coefficients(problem: Problem, state: Tensor, actions: Tensor) -> Coefficients:
    """Evaluate each state `[count, n]` at its own row of `actions`, `[count, actions, ...]`."""
    pairs = actions.shape[:2]
    state, action = state.repeat_interleave(pairs[1], 0), actions.flatten(0, 1)
    return Coefficients(
        problem.reward_rate(state, action).unflatten(0, pairs),
        problem.drift(state, action).unflatten(0, pairs),
        _variance(problem.diffusion(state, action)).unflatten(0, pairs),
    )


def for_each(state: Tensor, actions: Tensor) -> Tensor:
    """The same row of actions for every state."""
    return actions.expand(len(state), *actions.shape)


def _variance(diffusion: Tensor) -> Tensor:
    if diffusion.ndim == 2:
        return diffusion.square()
    covariance = diffusion @ diffusion.mT
    if (covariance.triu(1).abs() > 1e-12).any():
        raise SettingError(
            "The noises of the states are correlated, but the grid solver needs a diagonal σσᵀ."
            " Change to coordinates in which they are independent."
        )
    return covariance.diagonal(dim1=-2, dim2=-1)
