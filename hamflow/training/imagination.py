"""Spending computing in place of decisions: sampled transitions with other actions than theirs."""

from typing import Any

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.actions import Box
from hamflow.agents.agent import Agent
from hamflow.objectives.drift import Drift
from hamflow.plumbing.resumable import Resumable
from hamflow.training.update import Update

LEARNING_RATE, WEIGHT_DECAY = 5e-3, 0.02
IMAGINED_SHARE = 0.75
WIDEST = 0.5
"""The deviation of the furthest other actions from the policy's, as a share of half the range."""


class Imagination(Resumable):
    """Fits a `Drift` beside the agent, one step for each two of its updates."""

    def __init__(self, agent: Agent) -> None:
        self.model, settings, box = agent.model, agent.settings, agent.system.actions
        assert isinstance(box, Box)
        self.drift, self._rate = Drift(agent.model.normalizer, box).to(agent.device), 0.0
        self._update = Update(
            self.drift,
            settings.batch_size,
            lambda _: (self._rate, 0.0),
            "eager" if settings.compile is False else "graph",
            weight_decay=WEIGHT_DECAY,
        )

    @torch.no_grad()
    def __call__(self, batch: TensorDictBase, share: float) -> TensorDictBase:
        """Learn from a flat `batch` after `share` of the run, and give most of its rows an action
        near the present policy's."""
        size, self._rate = self._update.batch_size, LEARNING_RATE * (1 - share)
        self.drift.follow(batch[:2_048])
        self._update(batch[: (len(batch) // size + 1) // 2 * size])

        action, scale = batch.get(keys.ACTION), self.drift.scale
        reach = action.new_tensor(self.model.resolution()[0]) * scale.radius
        level, chance = torch.rand(2, len(batch), 1).to(action)
        noise = WIDEST * reach * level.square() * torch.randn_like(action)
        other = (self.model.act(batch.get(keys.OBSERVATION)) + noise).clamp(scale.low, scale.high)
        # The drift cannot tell whether another action would have avoided an end.
        is_imagined = (chance < IMAGINED_SHARE) & ~batch.get(("next", keys.TERMINATED))
        return self.drift.under(batch, torch.where(is_imagined, other, action))

    def snapshot(self) -> dict[str, Any]:
        return self._update.snapshot() | {"centres": self.drift.centres, "units": self.drift.units}

    def restore(self, state: dict[str, Any]) -> None:
        self._update.restore(state)
        self.drift.centres.copy_(state["centres"])
        self.drift.units.copy_(state["units"])
