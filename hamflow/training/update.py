"""One gradient step on a loss, and one step of its target networks."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import SoftUpdate

from hamflow.accelerate import Mode, TensorFunction, fastest
from hamflow.accelerate.products import Precision
from hamflow.plumbing.resumable import Resumable
from hamflow.training.optimizer import FlatAdam, as_one_vector


class Update(Resumable):
    """Trains every parameter of `loss` on the sum of its `loss_*` outputs, with Adam.

    The parameters become views of one vector, so that Adam and the Polyak step are each a single
    kernel. The first batch shows whether `mode` works, and otherwise it becomes a plainer one.
    `schedule` maps the count of steps taken to the learning rate and the Polyak rate.
    `weight_decay`, `delays` and `clips` are `FlatAdam`'s.
    """

    saved = ("count", "target_steps")

    def __init__(
        self,
        loss: nn.Module,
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
        self._targets = as_one_vector(targets) if targets else self._adam.weights.new_zeros(0)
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
                example = [column.clone() for column in batch]
                self._step, self.mode = fastest(self._gradient, example, self.mode, self.precision)
            gradient, output = self._step(*batch)
            learning_rate, polyak_rate = self.schedule(self.count)
            self._adam.step(gradient, learning_rate)
            self._targets.lerp_(self._followed, polyak_rate)
            self.count += 1
            self.target_steps += polyak_rate
            outputs.append(output)
        return dict(zip(self._names, torch.stack(outputs).mean(0).tolist(), strict=True))

    @property
    def kernels(self) -> str:
        return f"{self.mode}, {'float32' if self.mode == 'eager' else self.precision}"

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

    @torch.enable_grad()
    def _gradient(self, *columns: Tensor) -> tuple[Tensor, Tensor]:
        batch = TensorDict(dict(zip(self._keys, columns, strict=True)), [len(columns[0])])
        outputs = {
            name: output.float().mean() if output.ndim else output
            for name, output in self.loss(batch).flatten_keys().items(leaves_only=True)
        }
        self._names = list(outputs)
        total = torch.stack([outputs[name] for name in outputs if name.startswith("loss_")]).sum()
        gradients = torch.autograd.grad(total, self._parameters, materialize_grads=True)
        report = torch.stack([output.detach() for output in outputs.values()])
        return torch.cat([gradient.flatten() for gradient in gradients]), report


def _followed_parameters(loss: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The parameters that have a target, and their targets in the same order."""
    if any(name.startswith("target_") for name, _ in loss.named_children()):
        # Making TorchRL's updater copies the targets, and tells the loss that they will be moved.
        SoftUpdate(loss, tau=0.5)
    sources: list[Tensor] = []
    targets: list[Tensor] = []
    params: Any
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
