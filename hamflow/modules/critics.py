"""Networks for the value V and the advantage rate q."""

import torch
from torch import Tensor, nn

from hamflow.actions import ActionSet, Box
from hamflow.data import Scales
from hamflow.formulas import rates
from hamflow.modules.layers import ActionScale, Body
from hamflow.modules.observations import Normalizer
from hamflow.modules.support import Support

LEARNED_FEATURES = 6


class Baseline(nn.Module):
    """What the mean rewards alone are worth, `[..., 1]`, so that their offset costs nothing."""

    means: Tensor

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.discount_rate, self.horizon = scales.discount_rate, scales.horizon
        self.lookahead = scales.lookahead
        # As tensors, measured scales stay out of compiled code, which every seed can then reuse.
        self.register_buffer("means", torch.tensor([scales.reward_mean, scales.terminal_mean]))

    def forward(self, observation: Tensor) -> Tensor:
        rate, lump = self.means.chunk(2)
        if self.horizon is None:
            return rate * self.lookahead
        left, beta = self.horizon - observation[..., -1:], self.discount_rate
        return rate * rates.hold_weight(left, beta) + lump * rates.discount(left, beta)


class ValueNetwork(nn.Module):
    """V(x) and its Richardson correction, each of shape `[..., 1]`, in reward × time.

    `size` is the unit of the body's output, and `correction_share` the correction's relative to it.
    """

    sizes: Tensor

    def __init__(
        self,
        normalizer: Normalizer,
        scales: Scales,
        size: float,
        correction_share: float,
        body: Body,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(normalizer, body(normalizer.size, 2))
        self.baseline = Baseline(scales)
        self.register_buffer("sizes", torch.tensor([size, correction_share * size]))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        value, correction = (self.sizes * self.body(observation)).chunk(2, -1)
        return self.baseline(observation) + value, correction


class BoxFeatures(nn.Module):
    """Features of a continuous action: polynomials in each entry, and some that are learned."""

    def __init__(self, box: Box) -> None:
        super().__init__()
        self.scale = ActionScale(box)
        learned = LEARNED_FEATURES + box.size
        self.degree = 6 if box.size <= 2 else 2
        self.size = 1 + self.degree * box.size + learned
        self.first = nn.Linear(box.size, 32)
        self.second = nn.Linear(32, learned)
        # Bends spread over the whole box, so that shapes with several modes are within reach.
        nn.init.normal_(self.first.weight, std=3 / box.size**0.5)
        nn.init.uniform_(self.first.bias, -2, 2)

    def forward(self, action: Tensor) -> Tensor:
        unit = self.scale.to_unit(action)
        # Legendre's polynomials are orthogonal under uniform actions, so each is fitted at once.
        legendre = [torch.ones_like(unit), unit]
        for n in range(1, self.degree):
            legendre.append(((2 * n + 1) * unit * legendre[n] - n * legendre[n - 1]) / (n + 1))
        # Higher degrees move less, because noise in them would be mistaken for a better action.
        fixed = [legendre[n] / n for n in range(1, self.degree + 1)]
        learned = self.second(self.first(unit).tanh()) / 4
        return torch.cat([legendre[0][..., :1], *fixed, learned], -1)


class ChoiceFeatures(nn.Module):
    """Features of a discrete action: 1, and which action it is."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.size = 1 + count

    def forward(self, action: Tensor) -> Tensor:
        choices = torch.arange(-1, self.size - 1, device=action.device)
        return ((action.unsqueeze(-1) == choices) | (choices < 0)).float()


class RateNetwork(nn.Module):
    """q(x, a) = φ(x)·ψ(a) and its Richardson correction, each of shape `[..., 1]`, in reward.

    ψ is learned, so q takes any shape in the action. It needs few features, because the generator
    is linear in the drift. Searching K actions in B states then costs B + K network passes, not BK.
    """

    heads = 2
    scales: Tensor

    def __init__(
        self,
        normalizer: Normalizer,
        actions: ActionSet,
        scale: float,
        correction_scale: float,
        body: Body,
    ) -> None:
        super().__init__()
        self.features = (
            BoxFeatures(actions) if isinstance(actions, Box) else ChoiceFeatures(actions.size)
        )
        outputs = self.heads * self.features.size
        self.body = nn.Sequential(normalizer, body(normalizer.size, outputs))
        self.register_buffer("scales", torch.tensor([scale, correction_scale]))

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        rate, correction = self._heads(observation, action)
        return self.scales[0] * rate, self.scales[1] * correction

    def _heads(self, observation: Tensor, action: Tensor) -> list[Tensor]:
        weights = self.body(unexpanded(observation, observation.ndim - 1)).chunk(self.heads, -1)
        features = self.features(unexpanded(action, observation.ndim - 1)).to(weights[0].dtype)
        rows = observation.shape[:-1]
        return [_dot(head, features).expand(rows).unsqueeze(-1) for head in weights]

    def table(self, observation: Tensor, actions: Tensor, correction_share: float) -> Tensor:
        """q plus a share of its correction, `[rows, actions]`, for every pair of the two."""
        weights, correction, *_ = self.body(observation).chunk(self.heads, -1)
        weights = weights * self.scales[0]
        if correction_share:
            weights = weights + correction * (correction_share * self.scales[1])
        return nn.functional.linear(weights, self.features(actions))


class JointRateNetwork(nn.Module):
    """q(x, a) and its correction, as `RateNetwork` gives them, from one network of both inputs."""

    scales: Tensor

    def __init__(
        self,
        normalizer: Normalizer,
        box: Box,
        scale: float,
        correction_scale: float,
        body: Body,
        support: Support | None,
    ) -> None:
        super().__init__()
        self.normalizer, self.action_scale = normalizer, ActionScale(box)
        self.body, self.support = body(normalizer.size + box.size, 2), support
        self.register_buffer("scales", torch.tensor([scale, correction_scale]))

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = _side_by_side(self, observation, action)
        rate, correction = (self.scales * self.body(inputs)).chunk(2, -1)
        return rate, correction


def _side_by_side(
    network: "JointRateNetwork | ActionValueNetwork", observation: Tensor, action: Tensor
) -> Tensor:
    scale, support = network.action_scale, network.support
    unit = scale.to_unit(action) if support is None else support.to_unit(observation, action, scale)
    return torch.cat([network.normalizer(observation), unit], -1)


def unexpanded(tensor: Tensor, batch_dims: int) -> Tensor:
    """Undo `expand` along the batch axes, so that nothing is computed twice."""
    for axis in range(batch_dims):
        if tensor.stride(axis) == 0 and tensor.shape[axis] > 1:
            tensor = tensor.narrow(axis, 0, 1)
    return tensor


def _dot(left: Tensor, right: Tensor) -> Tensor:
    if left.shape == right.shape:
        return (left * right).sum(-1)
    return torch.einsum("...f,...f->...", left, right)


class ActionValueNetwork(nn.Module):
    """Q = V/c + q and its Richardson correction, each of shape `[..., twins]`, in reward."""

    sizes: Tensor

    def __init__(
        self,
        normalizer: Normalizer,
        box: Box,
        scales: Scales,
        reference_time: float,
        correction_share: float,
        twins: list[nn.Module],
        support: Support | None,
    ) -> None:
        super().__init__()
        self.normalizer, self.action_scale = normalizer, ActionScale(box)
        self.twins, self.baseline = nn.ModuleList(twins), Baseline(scales)
        self.reference_time, self.support = reference_time, support
        # One output must resolve both V/c and the far smaller q, so its unit lies between them.
        size = scales.reward_spread * (scales.lookahead / reference_time) ** 0.5
        self.register_buffer("sizes", torch.tensor([[size], [correction_share * size]]))

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = _side_by_side(self, observation, action)
        # A twin with one output has no correction, and its size is then 0.
        heads = self.sizes * torch.stack([twin(inputs) for twin in self.twins], -1)
        return self.baseline(observation) / self.reference_time + heads[..., 0, :], heads[..., 1, :]
