"""The parts that every network is made of."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from hamflow.actions import Box

Body = Callable[[int, int], nn.Module]
"""Makes a network from its numbers of inputs and outputs."""


class Gate(nn.Module):
    """Multiplies half of its inputs by a smooth, bounded function of the other half.

    Near zero it is a product, so quadratic values and sharp ridges are fitted with few units. Far
    out it is linear, so a state beyond the data cannot set off a runaway value.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        gate, signal = inputs.chunk(2, -1)
        return signal * gate * torch.rsqrt(1 + gate * gate / 4)


def mlp(inputs: int, outputs: int, width: int, depth: int) -> nn.Sequential:
    """`depth` gated layers of `width` units, and a last layer that starts near zero."""
    hidden = [nn.Linear(fan_in, 2 * width) for fan_in in [inputs] + [width] * (depth - 1)]
    head = nn.Linear(width, outputs)
    with torch.no_grad():
        for layer in hidden:
            layer.weight.mul_(1.4)
        head.weight.mul_(0.1)
        head.bias.zero_()
    return nn.Sequential(*(part for layer in hidden for part in (layer, Gate())), head)


def relu_mlp(inputs: int, outputs: int, widths: Sequence[int], *, norm: bool) -> nn.Sequential:
    """ReLU layers of `widths`, each after a LayerNorm if `norm`."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise([inputs, *widths]):
        layers += [nn.Linear(fan_in, fan_out), *[nn.LayerNorm(fan_out)] * norm, nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


def smooth_mlp(
    inputs: int, outputs: int, width: int, depth: int, gated: bool = False
) -> nn.Sequential:
    """Normalised layers, of SiLU or `gated`, and a last layer that starts near zero."""
    layers: list[nn.Module] = []
    units = width * (1 + gated)
    for fan_in in [inputs] + [width] * (depth - 1):
        layers += [nn.Linear(fan_in, units), nn.LayerNorm(units), Gate() if gated else nn.SiLU()]
    head = nn.Linear(width, outputs)
    with torch.no_grad():
        head.weight.mul_(0.05)
        head.bias.zero_()
    return nn.Sequential(*layers, head)


class Gains(nn.Module):
    """Multiplies each input by a factor that is set, not learned."""

    factors: Tensor

    def __init__(self, size: int, factor: float) -> None:
        super().__init__()
        self.register_buffer("factors", torch.full([size], factor))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.factors * inputs


class Shortcut(nn.Module):
    """Adds to `body` a linear map of its inputs, and shows both the inputs' squares.

    In many dimensions, layers take very long to build a full-rank linear or quadratic function.
    """

    def __init__(self, inputs: int, outputs: int, body: Body) -> None:
        super().__init__()
        self.body, self.direct = body(inputs + 1, outputs), nn.Linear(2 * inputs, outputs)
        nn.init.zeros_(self.direct.weight)
        nn.init.zeros_(self.direct.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        squares, size = inputs * inputs - 1, inputs.shape[-1]
        direct = self.direct(torch.cat([inputs, squares], -1)) / size**0.5
        return direct + self.body(torch.cat([inputs, squares.mean(-1, keepdim=True)], -1))


class Shared(nn.Module):
    """One small network for each of several like `parts`, such as assets.

    Inputs come in groups with an entry for each part. The network sees one part's entries, and the
    means over all. A critic `adds` its answers up, and an actor gives them in groups again.
    """

    def __init__(self, inputs: int, outputs: int, body: Body, parts: int, adds: bool) -> None:
        super().__init__()
        self.parts, self.adds = parts, adds
        self.body = body(2 * inputs // parts, outputs if adds else outputs // parts)

    def forward(self, inputs: Tensor) -> Tensor:
        own = inputs.unflatten(-1, (-1, self.parts)).mT
        outputs = self.body(torch.cat([own, own.mean(-2, keepdim=True).expand_as(own)], -1))
        return outputs.mean(-2) if self.adds else outputs.mT.flatten(-2)


class ActionScale(nn.Module):
    """Maps between a box of actions and [−1, 1]."""

    low: Tensor
    high: Tensor

    def __init__(self, box: Box) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(box.low))
        self.register_buffer("high", torch.tensor(box.high))

    @property
    def radius(self) -> Tensor:
        return (self.high - self.low) / 2

    def to_unit(self, action: Tensor) -> Tensor:
        return (action - self.low) / self.radius - 1

    def from_unit(self, unit: Tensor) -> Tensor:
        return torch.lerp(self.low, self.high, (unit + 1) / 2)
