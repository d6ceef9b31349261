"""AdamW on parameters that are views of one vector."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor, nn

from hamflow.accelerate import adam_step
from hamflow.plumbing.resumable import Resumable

LONGEST_GRADIENT = 4
"""As a multiple of the root mean square of recent ones."""


class FlatAdam(Resumable):
    """Makes `parameters` views of `weights`, so that a step is a single kernel.

    Only weight matrices decay. A parameter in `delays` is stepped once in that many times. With
    `clips`, a gradient far longer than the recent ones is shortened, or its square would stall
    the steps after it.
    """

    saved = ("_count", "_moments")

    def __init__(
        self,
        parameters: list[Tensor],
        weight_decay: float,
        delays: Mapping[Tensor, int],
        clips: bool = False,
    ) -> None:
        self.clips = clips
        self.weights, self.weight_decay = as_one_vector(parameters), weight_decay
        self._count = 0
        self._moments = self.weights.new_zeros(2, len(self.weights))
        self._matrices = torch.cat([p.new_full([p.numel()], p.ndim > 1) for p in parameters])
        runs = [
            (delay, sum(p.numel() for p in run))
            for delay, run in groupby(parameters, lambda p: delays.get(p, 1))
        ]
        self._groups = [
            (delay, slice(end - size, end), self.weights.new_zeros(()))
            for (delay, size), end in zip(runs, accumulate(size for _, size in runs), strict=True)
        ]

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"weights": self.weights}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.weights.copy_(state["weights"])
        self._moments = self._moments.to(self.weights.device)
        for delay, _, steps in self._groups:
            steps.fill_(self._count // delay)

    def step(self, gradient: Tensor, learning_rate: float) -> None:
        """Descend `gradient`, which is laid out as `weights` is."""
        if self.clips and self._count:
            recent = self._moments[1].sum() * (LONGEST_GRADIENT**2 / (1 - 0.99**self._count))
            allowed = (recent / gradient.dot(gradient)).nan_to_num_(1).clamp_(1e-12, 1)
            gradient = gradient * allowed.sqrt_()
        self._count += 1
        for delay, part, steps in self._groups:
            if self._count % delay:
                continue
            weights = self.weights[part]
            if self.weight_decay:
                shrink = learning_rate * self.weight_decay
                weights.addcmul_(weights, self._matrices[part], value=-shrink)
            rates = {"lr": learning_rate, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8}
            adam_step(weights, gradient[part], self._moments[:, part], steps, **rates)


def as_one_vector(tensors: Iterable[Tensor]) -> Tensor:
    """A new vector that all of `tensors` become views of."""
    tensors = list(tensors)
    vector = nn.utils.parameters_to_vector(tensors).detach()
    nn.utils.vector_to_parameters(vector, tensors)
    return vector
