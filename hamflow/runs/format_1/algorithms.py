"""Today's algorithms on the networks of stored agents."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hamflow.actions import Box
from hamflow.algorithms import CTDDPG, Picard, QLearning, Settings, System
from hamflow.algorithms.settings.decoupled import Decoupled
from hamflow.algorithms.settings.fields import NumberOrAuto
from hamflow.modules.custom import Networks
from hamflow.modules.decoupled import Bodies, DecoupledModel
from hamflow.modules.exploration import Explorer
from hamflow.modules.grid import fits_grid
from hamflow.modules.model import Model
from hamflow.objectives import PicardLoss
from hamflow.runs.format_1.networks import Grown, Growth, levelled, rippled


@dataclass(frozen=True, kw_only=True)
class FirstLayers(Decoupled):
    """Layers that may have sines and cosines before them, or a direct path around them."""

    octaves: int = 0
    """Fixed by the stored networks."""
    shortcut: bool = False
    """Fixed by the stored networks."""

    def _usual_bodies(self, system: System, step: float) -> Bodies:
        usual = Decoupled._usual_bodies(self, system, step)
        if self.octaves:
            usual = replace(usual, critic=partial(rippled, body=usual.critic, octaves=self.octaves))
        return usual.with_shortcuts() if self.shortcut else usual


@dataclass(frozen=True, kw_only=True)
class FirstCTDDPG(CTDDPG, FirstLayers):
    """A stored `ct_ddpg`."""


@dataclass(frozen=True, kw_only=True)
class FirstDAU(FirstCTDDPG):
    """A stored `dau`."""

    window: NumberOrAuto = 0.0


@dataclass(frozen=True, kw_only=True)
class FirstQLearning(QLearning, FirstLayers):
    """A stored `q_learning`."""


@dataclass(frozen=True, kw_only=True)
class FirstPicard(Picard, FirstLayers):
    """A stored `picard`, whose scales stay as they were first measured."""

    focus: bool = False
    """Whether errors count less in states that are far worse than most."""
    growth: list[float] = field(default_factory=list)
    """Fixed by the stored networks."""

    updates_due = Settings.updates_due
    _usual_bodies = FirstLayers._usual_bodies

    @property
    def follows_data(self) -> bool:
        return False

    def model(self, system: System, own: Networks) -> DecoupledModel:
        bodies = self._bodies(own, system, self.flow_step)
        if self.growth:
            bodies = replace(bodies, critic=partial(levelled, body=bodies.critic))
        model = self._model(DecoupledModel, system, bodies)
        if self.growth:
            model.growth = growth = Growth(self.growth)
            for network in (model.value_network, model.rate_network):
                network.module = Grown(network.module, growth)
        return model

    def loss(self, model: Model, system: System) -> PicardLoss:
        loss = self._loss(_FirstLoss, model, system)
        assert isinstance(loss, _FirstLoss)
        loss.focus, loss.growth = self.focus, getattr(model, "growth", None)
        return loss

    def explorer(self, model: Model) -> Explorer:
        share, time = self.random_share or 0.0, self.correlation_time or 0.0
        has_actor = isinstance(model, DecoupledModel) and model.actor_network is not None
        if has_actor and (self.window or self.network == "relu" or model.behaviour):
            # Such a run stored a share, and never used it.
            share = 0.0
        return _FirstExplorer(model, share, self.exploration_noise, time, self.warmup)

    def _searches(self, system: System) -> bool:
        is_band = system.logged and isinstance(system.actions, Box)
        return fits_grid(system.actions) and not is_band and self.parts == 1


class _FirstLoss(PicardLoss):
    """Weighs errors by fixed rules, since these networks have no scale of their own."""

    focus: bool
    growth: nn.Module | None

    def _unit(self, scale: Tensor, observation: Tensor) -> Tensor:
        return scale if self.growth is None else scale * self.growth(observation)[:, 0]

    def _weight(self, scale: Tensor, value: Tensor, observation: Tensor) -> Tensor:
        weight = 1 / self._unit(scale, observation)
        if not self.focus:
            return weight
        below = value.amax() - value
        spread = below.mean() + torch.finfo(value.dtype).tiny
        return weight * torch.rsqrt(1 + (below / spread).square())


class _FirstExplorer(Explorer):
    """Draws new noise where a checkpoint holds that of another kind of explorer."""

    def restore(self, state: dict[str, Any]) -> None:
        if "level" in state:
            super().restore(state)
        else:
            self.warmup = max(0, state.get("left", 0))
