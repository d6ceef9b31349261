"""Searching and integrating over a set of actions, node by node."""

import torch
from torch import Tensor, nn

from hamflow.actions import ActionSet, Box
from hamflow.errors import SettingError, require_count
from hamflow.formulas import hamiltonians

NODES = {1: 65, 2: 15}
"""The default number of nodes on each axis, by the number of action dimensions."""


def fits_grid(actions: ActionSet) -> bool:
    """Whether a grid is small enough to search. Larger sets need an actor."""
    return not isinstance(actions, Box) or actions.size in NODES


class ActionGrid(nn.Module):
    """Every discrete action, or a trapezoid rule over a box of one or two dimensions.

    Its methods take rates at the nodes, `[rows, nodes]`.
    """

    nodes: Tensor
    log_weight: Tensor
    spacing: Tensor
    numbers: Tensor

    def __init__(self, actions: ActionSet, side: int | None = None) -> None:
        super().__init__()
        if not fits_grid(actions):
            raise SettingError(
                f"A grid cannot search {actions.size} action dimensions. Pass an actor network."
            )
        if isinstance(actions, Box):
            self.side, self.axes = side or NODES[actions.size], actions.size
            require_count("The number of nodes on an axis", self.side, least=3)
            bounds = zip(actions.low, actions.high, strict=True)
            lines = [torch.linspace(low, high, self.side) for low, high in bounds]
            nodes = torch.cartesian_prod(*lines).reshape(-1, self.axes)
            spacing = (nodes[-1] - nodes[0]) / (self.side - 1)
            on_edge = (nodes == nodes[0]) | (nodes == nodes[-1])
            log_weight = torch.where(on_edge, spacing / 2, spacing).log().sum(-1)
        else:
            self.side, self.axes = actions.size, 0
            nodes, log_weight = torch.arange(self.side), torch.zeros(self.side)
            spacing = torch.zeros(0)
        buffers = {"nodes": nodes, "log_weight": log_weight, "spacing": spacing}
        for name, buffer in (buffers | {"numbers": torch.arange(float(len(nodes)))}).items():
            self.register_buffer(name, buffer, persistent=False)

    def pairs(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Every observation with every node, as views with batch axes `[rows, nodes]`."""
        return (
            observation.unsqueeze(1).expand(-1, len(self.nodes), *observation.shape[1:]),
            self.nodes.expand(len(observation), *self.nodes.shape),
        )

    def peak(self, rate: Tensor) -> tuple[Tensor, Tensor]:
        """The hard Hamiltonian and the action that attains it, refined between the nodes."""
        top = hamiltonians.hard(rate)
        # Two passes of amax vectorise where one of argmax does not.
        best = ((rate == top.unsqueeze(-1)) * self.numbers).amax(-1).long()
        if not self.axes:
            return top, best
        strides = best.new_tensor([self.side**axis for axis in reversed(range(self.axes))])
        place = best.unsqueeze(-1) // strides % self.side
        inward = place.clamp(1, self.side - 2) - place
        centre = best.unsqueeze(-1) + inward * strides
        heights, offset = hamiltonians.parabola_peak(
            *(rate.gather(-1, centre + step * strides) for step in (-1, 0, 1))
        )
        action = self.nodes[best] + (inward + offset) * self.spacing
        gain = (heights - top.unsqueeze(-1)).sum(-1)
        return top + gain, action.clamp(self.nodes[0], self.nodes[-1])

    def sample(self, rate: Tensor, temperature: float) -> Tensor:
        """An action from the Boltzmann policy, whose density is held level around each node."""
        log_mass = hamiltonians.boltzmann(rate, temperature, self.log_weight) + self.log_weight
        node = self.nodes[torch.multinomial(log_mass.exp(), 1).squeeze(-1)]
        if not self.axes:
            return node
        low = torch.maximum(node - self.spacing / 2, self.nodes[0])
        high = torch.minimum(node + self.spacing / 2, self.nodes[-1])
        return torch.lerp(low, high, torch.rand_like(node))
