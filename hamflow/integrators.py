"""One step of a controlled SDE, with a step length for each lane."""

from collections.abc import Callable

from torch import Tensor

Coefficient = Callable[[Tensor, Tensor], Tensor]
"""A function of batched `(state, action)`."""


def heun_step(
    drift: Coefficient,
    diffusion: Tensor,
    state: Tensor,
    action: Tensor,
    step: Tensor,
    increment: Tensor,
) -> Tensor:
    """Advance the Itô equation dX = b dt + σ dW by `step`, given the Brownian increment.

    The drift is averaged over both ends and σ is taken at the start, so the weak order is 2 where
    σ does not depend on the state, and 1 otherwise. σ is a diagonal `[lanes, n]` or a matrix
    `[lanes, n, noises]`, and `step` is `[lanes, 1]`.
    """
    if diffusion.ndim == 3:
        shaken = state + (diffusion @ increment.unsqueeze(-1)).squeeze(-1)
    else:
        shaken = state.addcmul(diffusion, increment)
    slope = drift(state, action)
    end_slope = drift(shaken.addcmul(slope, step), action)
    return shaken.addcmul(slope + end_slope, step, value=0.5)
