"""How noisy the gradient that trains V is."""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torch import nn
from torchrl.objectives import LossModule

from hamflow.errors import SettingError

BATCHES = 64
VALUE_LOSSES = {
    "loss_value": "value_network_params",
    "loss_martingale": "value_network_params",
    "loss_critic": "critic_network_params",
}
"""For each loss that fits values, the parameters that carry V."""


@torch.enable_grad()
def gradient_moments(
    loss: LossModule, sample: Callable[[], TensorDictBase], batches: int = BATCHES
) -> tuple[float, float]:
    """The variance of one row's gradient for V, and its squared mean, summed over the parameters.

    The squared mean is unbiased, but no less than its own uncertainty: the variance of the mean.
    """
    gradients = []
    for _ in range(batches):
        outputs = loss(batch := sample())
        name = next((name for name in VALUE_LOSSES if name in outputs.keys()), None)  # noqa: SIM118
        if name is None:
            raise SettingError(f"The loss has none of {', '.join(VALUE_LOSSES)} to measure.")
        held = getattr(loss, VALUE_LOSSES[name]).values(include_nested=True, leaves_only=True)
        parameters = [each for each in held if isinstance(each, nn.Parameter)]
        parts = torch.autograd.grad(outputs[name], parameters, materialize_grads=True)
        gradients.append(torch.cat([part.flatten() for part in parts]))
    variances, mean = torch.var_mean(torch.stack(gradients).double(), 0)
    variance, floor = variances.sum().item(), variances.sum().item() / batches
    return variance * batch.numel(), max(mean.square().sum().item() - floor, floor)


def noise_to_signal(loss: LossModule, sample: Callable[[], TensorDictBase]) -> float:
    """The variance of one row's gradient for V over its squared mean, at most the rows sampled."""
    variance, signal = gradient_moments(loss, sample)
    return variance / signal if signal else 0.0
