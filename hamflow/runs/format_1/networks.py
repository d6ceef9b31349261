"""The layers that only stored agents have."""

import torch
from torch import Tensor, nn

from hamflow.modules.critics import RateNetwork, unexpanded
from hamflow.modules.layers import Body


class Ripples(nn.Module):
    """Puts sines and cosines of each input beside it."""

    waves: Tensor

    def __init__(self, octaves: int) -> None:
        super().__init__()
        self.register_buffer("waves", 2.0 ** torch.arange(1, octaves + 1))

    def forward(self, inputs: Tensor) -> Tensor:
        angles = (inputs.unsqueeze(-1) * self.waves).flatten(-2)
        return torch.cat([inputs, angles.sin() / 2, angles.cos() / 2], -1)


def rippled(inputs: int, outputs: int, body: Body, octaves: int) -> nn.Sequential:
    """`body` after `Ripples`."""
    return nn.Sequential(Ripples(octaves), body(inputs * (1 + 2 * octaves), outputs))


def levelled(inputs: int, outputs: int, body: Body) -> nn.Sequential:
    """`body`, made to level off a few deviations out."""
    return nn.Sequential(nn.Softsign(), body(inputs, outputs))


class Growth(nn.Module):
    """exp(c + w·observation), `[..., 1]`, for the `slopes` c and then w."""

    slopes: Tensor

    def __init__(self, slopes: list[float]) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.tensor(slopes))

    def forward(self, observation: Tensor) -> Tensor:
        exponent = self.slopes[0] + (observation * self.slopes[1:]).sum(-1, keepdim=True)
        return exponent.clamp(-30, 30).exp()


class Grown(nn.Module):
    """A network of V or of q that answers in units of `Growth`."""

    def __init__(self, network: nn.Module, growth: Growth) -> None:
        super().__init__()
        self.network, self.growth = network, growth

    def forward(self, observation: Tensor, *action: Tensor) -> tuple[Tensor, ...]:
        unit = self.growth(unexpanded(observation, observation.ndim - 1))
        return tuple(unit * head for head in self.network(observation, *action))

    def table(self, observation: Tensor, actions: Tensor, correction_share: float) -> Tensor:
        assert isinstance(self.network, RateNetwork)
        return self.growth(observation) * self.network.table(observation, actions, correction_share)
