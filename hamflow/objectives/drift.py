"""A learned drift and reward, which tell what another action would have done in a transition."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from hamflow import keys
from hamflow.actions import Box
from hamflow.modules.layers import ActionScale, smooth_mlp
from hamflow.modules.observations import Normalizer

WIDTH, DEPTH = 64, 2
UNIT_STEP = 0.05


class Drift(nn.Module):
    """Called on a flat batch, it gives the loss that fits it.

    Every entry of an observation shows an action's effect, where a return shows it only once. So
    from few transitions this learns that effect long before q can.
    """

    centres: Tensor
    """The usual speed of each entry, then the usual reward rate, and last the usual duration."""
    units: Tensor
    """How far the speeds and the reward rate depart from those. No action moves an entry with 0."""

    def __init__(self, normalizer: Normalizer, box: Box) -> None:
        super().__init__()
        self.normalizer, self.scale = normalizer, ActionScale(box)
        inputs, size = normalizer.size + box.size + 1, len(normalizer.mean)
        self.speed, self.direct = smooth_mlp(inputs, size, WIDTH, DEPTH), nn.Linear(inputs, size)
        nn.init.zeros_(self.direct.weight)
        self.reward = smooth_mlp(inputs + normalizer.size, 1, WIDTH, DEPTH)
        self.register_buffer("centres", torch.zeros(size + 2))
        self.register_buffer("units", torch.zeros(size + 1))

    def follow(self, batch: TensorDictBase) -> None:
        """Move the centres and the units towards those of a flat batch."""
        share, rates = UNIT_STEP if self.centres[-1] else 1.0, _rates(batch)
        figures = torch.cat([rates, batch.get(("next", keys.DURATION))], -1)
        self.centres.lerp_(figures.median(0).values, share)
        self.units.lerp_((rates - self.centres[:-1]).abs().quantile(0.8, 0), share)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        inputs = self._inputs(batch, batch.get(keys.ACTION))
        reward = self._reward(inputs, batch.get(("next", keys.OBSERVATION)))
        wanted = torch.where(self.units > 0, (_rates(batch) - self.centres[:-1]) / self.units, 0.0)
        found = torch.cat([self._speed(inputs), reward], -1)
        # Nearly the absolute error, since set points jump.
        return TensorDict({"loss_drift": nn.functional.smooth_l1_loss(found, wanted, beta=0.1)})

    def under(self, batch: TensorDictBase, action: Tensor) -> TensorDictBase:
        """Change `batch` to what `action` would have made of it. Only the difference is predicted,
        so each row keeps its noise, and whatever the drift gets wrong about its state."""
        after = batch.get("next")
        duration, end = after.get(keys.DURATION), after.get(keys.OBSERVATION)
        was, would = (self._inputs(batch, each) for each in (batch.get(keys.ACTION), action))
        moved = end + duration * self.units[:-1] * (self._speed(would) - self._speed(was))
        gain = duration * self.units[-1] * (self._reward(would, moved) - self._reward(was, end))
        after.update({keys.OBSERVATION: moved, keys.REWARD: after.get(keys.REWARD) + gain})
        return batch.set(keys.ACTION, action)

    def _inputs(self, batch: TensorDictBase, action: Tensor) -> Tensor:
        seen = self.normalizer(batch.get(keys.OBSERVATION))
        length = (batch.get(("next", keys.DURATION)) / self.centres[-1]).log()
        # Explored actions fill about a third of their range.
        return torch.cat([seen, 3 * self.scale.to_unit(action), length], -1)

    def _speed(self, inputs: Tensor) -> Tensor:
        return self.speed(inputs) + self.direct(inputs)

    def _reward(self, inputs: Tensor, end: Tensor) -> Tensor:
        return self.reward(torch.cat([inputs, self.normalizer(end)], -1))


def _rates(batch: TensorDictBase) -> Tensor:
    """The speeds of the observation, and the reward rate after them."""
    after = batch.get("next")
    change = after.get(keys.OBSERVATION) - batch.get(keys.OBSERVATION)
    return torch.cat([change, after.get(keys.REWARD)], -1) / after.get(keys.DURATION)
