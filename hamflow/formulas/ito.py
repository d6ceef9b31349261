"""Itô's formula by automatic differentiation, for dX = b dt + Σₖ sₖ dWₖ.

Points and drifts are `[rows, n]`, and the noises sₖ are `[rows, k, n]`. Functions act on the last
axis. Nothing forms a Hessian: each noise costs one pass through the function.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.func import jvp
from torch.overrides import TorchFunctionMode

Function = Callable[[Tensor], Tensor]


class _Elementary(TorchFunctionMode):
    """Spells out the layers whose kernels have no second forward derivative, or a wrong one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.silu:
            return args[0] * args[0].sigmoid()
        if func is not nn.functional.layer_norm:
            return func(*args, **kwargs)
        axes = tuple(range(-len(args[1]), 0))
        centred = args[0] - args[0].mean(axes, keepdim=True)
        normal = centred * torch.rsqrt((centred * centred).mean(axes, keepdim=True) + kwargs["eps"])
        scaled = normal if kwargs["weight"] is None else normal * kwargs["weight"]
        return scaled if kwargs["bias"] is None else scaled + kwargs["bias"]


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
    with _Elementary():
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
