"""A model's deterministic policy on its own, as it is deployed."""

from torch import Tensor, nn

from hamflow.actions import ActionSet, Box
from hamflow.modules.model import Model


class Policy(nn.Module):
    """From observations `[rows, size]` to actions, in the user's shape or numbering."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, observation: Tensor) -> Tensor:
        return in_user_form(self.model.actions, self.model.act(observation))


def in_user_form(actions: ActionSet, rows: Tensor) -> Tensor:
    if isinstance(actions, Box):
        return rows if actions.shape is None else rows.reshape(-1, *actions.shape)
    return rows + actions.start if actions.start else rows
