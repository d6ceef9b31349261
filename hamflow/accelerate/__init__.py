"""The one door to private parts of torch and TorchRL. Where one fails, plain calls take over."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.optim.adam import adam

from hamflow.accelerate.products import Precision
from hamflow.plumbing import seeds

type Mode = Literal["eager", "graph", "native"]
type TensorFunction = Callable[..., Sequence[Tensor]]

unchecked_tensordict = getattr(TensorDict, "_new_unsafe", TensorDict)
"""`TensorDict(entries, batch_size, device)`, for entries that are known to fit."""


def fastest(
    function: TensorFunction, example: Sequence[Tensor], mode: Mode, precision: Precision
) -> tuple[TensorFunction, Mode]:
    """`function` in `mode` or, with a line that says why, in the first plainer one that works.

    "graph" replays its recorded tensor operations, and "native" compiles those to machine code.
    """
    if mode == "eager":
        return function, mode
    with seeds.forked():
        expected = function(*example)
    plainer: Mode = "eager"
    try:
        from hamflow.accelerate import compiler

        try:
            return compiler.compiled(function, example, mode == "native", precision, expected), mode
        except compiler.BuildError as error:
            plainer, cause = "graph", str(error)
    except Exception as error:
        cause = f"The update cannot be recorded ({error!r:.160})"
    print(f"{cause}. Updates run uncompiled and slower.", file=sys.stderr)
    return fastest(function, example, plainer, precision)


def adam_step(
    weights: Tensor, gradient: Tensor, moments: Tensor, steps: Tensor, **rates: float
) -> None:
    """One step of Adam, which `steps` counts. `rates` are its `lr`, `beta1`, `beta2` and `eps`."""
    kernel: Any = getattr(torch, "_fused_adam_", None)
    if kernel is None:
        kernel = partial(adam, foreach=False)
    else:
        # The public function's Python would take a tenth of an update.
        steps.add_(1)
    state: Any = [weights], [gradient], [moments[0]], [moments[1]], [], [steps]
    kernel(*state, **rates, weight_decay=0.0, amsgrad=False, maximize=False)


def next_input(collector: Any) -> Any:
    """What a collector will act on next, which its own `state_dict` leaves out."""
    return getattr(collector, "_carrier", None)
