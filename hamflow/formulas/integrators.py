"""One step of a controlled SDE, with a step length for each lane."""

from collections.abc import Callable

from torch import Tensor

Coefficient = Callable[[Tensor, Tensor], Tensor]
"""A function of batched `(state, action)`."""


def heun_change(
    drift: Coefficient,
    diffusion: Tensor,
    state: Tensor,
    action: Tensor,
    step: Tensor,
    increment: Tensor,
) -> Tensor:
    """The change in X under dX = b dt + σ dW over `step`, given the Brownian increment.

    The drift is averaged over both ends and σ is taken at the start, as Itô has it. The weak order
    is 2 where σ does not depend on the state, and 1 otherwise. σ is a diagonal `[lanes, n]` or a
    matrix `[lanes, n, noises]`, and `step` is `[lanes, 1]`.
    """
    if diffusion.ndim == 3:
        shake = (diffusion @ increment.unsqueeze(-1)).squeeze(-1)
    else:
        shake = diffusion * increment
    slope = drift(state, action)
    end_slope = drift(state + shake.addcmul(slope, step), action)
    return shake.addcmul(slope + end_slope, step, value=0.5)
