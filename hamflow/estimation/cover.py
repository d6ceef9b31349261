"""The states and the actions that a log has tried."""

import torch
from torch import Tensor

from hamflow import keys
from hamflow.actions import Box
from hamflow.estimation.ensemble import Prediction
from hamflow.estimation.model import Model
from hamflow.modules.observations import Normalizer

LANDMARKS = 1_024
RADII = 1.5
"""A state is covered within this many times the distance at which 99% of logged ones find a
landmark from another block."""
LEAST_RADIUS = 0.2
"""In standard deviations. Networks bridge such gaps."""
DEVIATIONS, SLACK = 4.0, 0.05
"""An action is covered within the first number of standard deviations of those logged in its state,
plus the second of those over the whole log."""
LEAST_CHANCE = 0.015
"""A choice is covered if it is made this often, relative to the commonest there."""


class Cover:
    def __init__(self, model: Model) -> None:
        seen, action = model.rows.get(keys.OBSERVATION), model.numbers(model.rows)
        self.is_box = isinstance(model.actions, Box)
        self.standard = Normalizer(model.size)
        self.standard.include(seen)
        chosen = torch.randperm(len(seen))[:LANDMARKS]
        self.landmarks, blocks = self.standard(seen[chosen]), model.blocks[chosen]
        distances = torch.cdist(self.landmarks, self.landmarks)
        nearest = distances.masked_fill(blocks == blocks[:, None], torch.inf).amin(1)
        self.radius = max(LEAST_RADIUS, RADII * nearest.quantile(0.99).item())
        self.slack = SLACK * action.std(0)
        self.least, self.most = action.amin(0) - self.slack, action.amax(0) + self.slack
        self.spreads = DEVIATIONS * model.conduct.residuals.std(0)

    def lacks(self, seen: Tensor, action: Tensor, conduct: Prediction) -> Tensor:
        """Whether the log has nothing like each observation, or like the `action` in it."""
        is_far = torch.cdist(self.standard(seen), self.landmarks).amin(-1) > self.radius
        chance, mean, spread = conduct
        if not self.is_box:
            return is_far | ((chance * action).sum(-1) < LEAST_CHANCE * chance.amax(-1))
        is_usual = (action - mean).abs() <= self.spreads * spread + self.slack
        is_idle = (action.abs() <= self.slack) & (1 - chance > LEAST_CHANCE)
        is_tried = (is_usual & (chance > LEAST_CHANCE)) | is_idle
        return is_far | ~(is_tried & (action >= self.least) & (action <= self.most)).all(-1)
