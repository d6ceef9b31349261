"""The policy that collects training data."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from hamflow import keys
from hamflow.actions import Box
from hamflow.modules.model import Model


class Explorer(TensorDictModuleBase):
    """Takes a uniform action with probability `random_share`, and otherwise the model's.

    To a continuous action of the model it adds Gaussian noise, whose deviation is `noise` times
    half the range.
    """

    def __init__(self, model: Model, random_share: float, noise: float) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION], [keys.ACTION]
        self.model, self.random_share, self.noise = model, random_share, noise

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, actions = tensordict.get(keys.OBSERVATION), self.model.actions
        action = actions.random(len(observation))
        rows = (torch.rand(len(observation)) >= self.random_share).nonzero().squeeze(-1)
        if len(rows):
            chosen = self.model.act(observation[rows])
            if isinstance(actions, Box):
                low, high = chosen.new_tensor([actions.low, actions.high])
                chosen += self.noise * (high - low) / 2 * torch.randn_like(chosen)
                chosen = chosen.clamp(low, high)
            action[rows] = chosen
        return tensordict.set(keys.ACTION, action)
