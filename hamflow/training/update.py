"""One gradient step on a loss, and one step of its target networks."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import LossModule, SoftUpdate

from hamflow.resumable import Resumable
from hamflow.training.compiler import BuildError, TensorFunction, compiled
from hamflow.training.optimizer import FlatAdam, as_one_vector
from hamflow.training.products import Precision

Mode = Literal["eager", "graph", "native"]


class Update(Resumable):
    """Trains every parameter of `loss` on the sum of its `loss_*` outputs, with Adam.

    The parameters become views of one vector, so that Adam and the Polyak step are each a single
    kernel. In `mode` "graph" the loss and its gradient are recorded at the first batch, and in
    "native" they are compiled as well, unless that fails: then `mode` becomes "graph". `schedule`
    maps the count of steps taken to the learning rate and the Polyak rate. `weight_decay`,
    `delays` and `clips` are `FlatAdam`'s.
    """

    saved = ("count", "target_steps")

    def __init__(
        self,
        loss: LossModule,
        batch_size: int,
        schedule: Callable[[int], tuple[float, float]],
        mode: Mode,
        precision: Precision = "float32",
        weight_decay: float = 0.0,
        delays: Mapping[Tensor, int] | None = None,
        clips: bool = False,
    ) -> None:
        self.loss, self.batch_size, self.mode = loss, batch_size, mode
        self.schedule = schedule
        self.precision = precision
        self.count = 0
        self.target_steps = 0.0
        """The sum of the Polyak rates so far. Times the flow step, it is the flow time."""
        sources, targets = _followed_parameters(loss)
        others = [p for p in loss.parameters() if p.requires_grad and p not in set(sources)]
        self._parameters = sources + others
        self._adam = FlatAdam(self._parameters, weight_decay, delays or {}, clips)
        self._targets = as_one_vector(targets)
        self._followed = self._adam.weights[: len(self._targets)]
        self._step: TensorFunction | None = None
        self._names: list[str] = []

    def __call__(self, transitions: TensorDictBase) -> dict[str, float]:
        """Take one step for each `batch_size` rows, and return the loss's outputs, averaged."""
        self._keys = list(transitions.keys(include_nested=True, leaves_only=True))
        columns = (transitions.get(key).contiguous().split(self.batch_size) for key in self._keys)
        outputs = []
        for batch in zip(*columns, strict=True):
            if self._step is None:
                self._step = self._built(batch)
            gradient, output = self._step(*batch)
            learning_rate, polyak_rate = self.schedule(self.count)
            self._adam.step(gradient, learning_rate)
            self._targets.lerp_(self._followed, polyak_rate)
            self.count += 1
            self.target_steps += polyak_rate
            outputs.append(output)
        return dict(zip(self._names, torch.stack(outputs).mean(0).tolist(), strict=True))

    def release(self) -> None:
        """Give each parameter memory of its own, where products round as in a loaded copy."""
        for parameter in self._parameters:
            parameter.data = parameter.data.clone()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"adam": self._adam.snapshot(), "targets": self._targets}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._adam.restore(state["adam"])
        self._targets.copy_(state["targets"])

    def _built(self, batch: Sequence[Tensor]) -> TensorFunction:
        if self.mode == "eager":
            return self._gradient
        example = [column.clone() for column in batch]
        try:
            return compiled(self._gradient, example, self.mode == "native", self.precision)
        except BuildError as error:
            print(
                f"The C++ compiler cannot build, so updates run uncompiled and slower: {error}.",
                file=sys.stderr,
            )
        # Recorded afresh, because the failed attempt may have rewritten its graph.
        self.mode = "graph"
        return self._built(batch)

    @torch.enable_grad()
    def _gradient(self, *columns: Tensor) -> tuple[Tensor, Tensor]:
        batch = TensorDict(dict(zip(self._keys, columns, strict=True)), [len(columns[0])])
        outputs = dict(self.loss(batch).items())
        self._names = list(outputs)
        total = torch.stack([outputs[name] for name in outputs if name.startswith("loss_")]).sum()
        gradients = torch.autograd.grad(total, self._parameters, materialize_grads=True)
        report = torch.stack([output.detach() for output in outputs.values()])
        return torch.cat([gradient.flatten() for gradient in gradients]), report


def _followed_parameters(loss: LossModule) -> tuple[list[Tensor], list[Tensor]]:
    """The parameters that have a target, and their targets in the same order."""
    # Making TorchRL's updater copies the targets, and tells the loss that they will be moved.
    SoftUpdate(loss, tau=0.5)
    sources: list[Tensor] = []
    targets: list[Tensor] = []
    for name, params in loss.named_children():
        if name.startswith("target_"):
            trained = getattr(loss, name.removeprefix("target_"))
            for key, target in params.items(include_nested=True, leaves_only=True):
                source = trained.get(key)
                if isinstance(source, nn.Parameter) and source.requires_grad:
                    sources.append(source)
                    targets.append(target)
                else:
                    # A target network sees observations through the same statistics, and
                    # shares the weights that a user froze.
                    target.data = source.data
    return sources, targets
