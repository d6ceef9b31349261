"""Itô's formula by automatic differentiation, for dX = b dt + Σₖ sₖ dWₖ.

Points and drifts are `[rows, n]`, and the noises sₖ are `[rows, k, n]`. Functions act on the last
axis. Nothing forms a Hessian: each noise costs one pass through the function.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.func import jvp

Function = Callable[[Tensor], Tensor]


def image(
    function: Function, point: Tensor, drift: Tensor, noises: Tensor
) -> tuple[Tensor, Tensor]:
    """The drift `[rows, m]` and the noises `[rows, k, m]` of f(X), for f from `[·, n]` to `[·, m]`.

    That drift is the generator Lf = b·∇f + ½ Σₖ sₖᵀ ∇²f sₖ.
    """
    count = noises.shape[1]

    # Along this curve, half the second derivative is one noise's term and its share of b·∇f.
    def along(step: Tensor) -> Tensor:
        moved = point[:, None] + step * (noises + step * drift[:, None] / count)
        return function(moved.flatten(0, 1)).unflatten(0, (-1, count))

    here, unit = point.new_zeros(()), point.new_ones(())
    slope, bend = jvp(lambda step: jvp(along, (step,), (unit,))[1], (here,), (unit,))[:2]
    return bend.sum(1) / 2, slope


def noises_of(diffusion: Tensor, most: int | None, generator: Generator) -> Tensor:
    """The noises of a diagonal `[rows, n]` or a matrix `[rows, n, k]`.

    Where there are over `most`, that many sums of them with random signs take their place. The
    generator then has the same mean, at a cost linear in the dimension (Hutchinson's estimator).
    """
    rows, count = len(diffusion), diffusion.shape[-1]
    if most is None or count <= most:
        mix = torch.eye(count).expand(rows, -1, -1)
    else:
        mix = (2 * torch.randint(2, (rows, most, count), generator=generator) - 1) / most**0.5
    mix = mix.to(diffusion)
    return mix * diffusion[:, None] if diffusion.ndim == 2 else mix @ diffusion.mT
