"""Policies that collect training data."""

import math
from collections.abc import Callable

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.model import FINEST_GRAIN, Model
from hamflow.plumbing.resumable import Resumable

CALM_LEVELS = 0.3
"""This share of episodes explores below the model's grain, and shows where its policy goes."""
WIDE_LEVELS = 0.1
"""This share goes beyond the actions' reach, so that a narrow one hides nothing."""
GOLDEN_STEP = (5**0.5 - 1) / 2
"""Steps of this size through the levels from 0 to 1 cover them evenly, even in one lane."""


class LanePolicy(Resumable, TensorDictModuleBase):
    """A policy that keeps some state for each lane. An environment without a batch has one."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if tensordict.ndim == 1:
            return self._explore(tensordict)
        return tensordict.update(self._explore(tensordict.reshape(-1)).reshape(tensordict.shape))

    def _explore(self, tensordict: TensorDictBase) -> TensorDictBase:
        raise NotImplementedError


class Explorer(LanePolicy):
    """Follows the model, finely in some episodes and wildly in others.

    Continuous actions get Gaussian noise of up to `noise` half ranges. On average `random_share` of
    the actions are uniform, and all of the first `warmup`. A draw is kept for one to two
    `correlation_time`s, and `keys.NEW_DRAW` marks the next. A window then has one draw throughout,
    so its first action's q carries the whole cost of exploring, and V none.
    """

    saved = ("warmup", "level", "left", "uniform", "is_uniform", "shift", "was_best")
    was_best: np.ndarray

    def __init__(
        self,
        model: Model,
        random_share: float,
        noise: float,
        correlation_time: float = 0.0,
        warmup: int = 0,
        least_grain: float = FINEST_GRAIN,
    ) -> None:
        super().__init__()
        self.in_keys = [keys.OBSERVATION, keys.DURATION]
        self.out_keys = [keys.ACTION, keys.NEW_DRAW]
        self.model, self.random_share, self.noise = model, random_share, noise
        self.correlation_time, self.warmup = correlation_time, warmup
        self.least_grain = least_grain
        self._causes: tuple[bytes, bytes, float] | None = None
        self._allocate(0)

    def _explore(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, actions = tensordict.get(keys.OBSERVATION), self.model.actions
        # Among a few dozen lanes, NumPy's small operations take a third of the time of torch's.
        last_hold = tensordict.get(keys.DURATION).numpy(force=True)[:, 0]
        with torch.inference_mode():
            is_new = self._renew(last_hold)
            best = self.model.act(observation).numpy(force=True)
            if isinstance(actions, Box):
                action = self._continuous(best, actions, is_new[:, None])
            else:
                action = self._discrete(best, is_new)
                # A held choice that stops being the best must not pass for it, nor the reverse.
                is_best = action == best
                is_new, self.was_best = is_new | (is_best != self.was_best), is_best
        if self.warmup:
            self.warmup = max(0, self.warmup - len(best))
        tensordict.set(keys.NEW_DRAW, torch.from_numpy(is_new[:, None]).to(observation.device))
        return tensordict.set(keys.ACTION, torch.from_numpy(action).to(observation.device))

    def _allocate(self, lanes: int) -> None:
        """Decisions write into these arrays, since a module is slow to set an attribute."""
        self.level, self.left = np.linspace(0, 1, 2 * lanes + 1)[1::2].copy(), np.zeros(lanes)
        self.uniform = self.model.actions.random(lanes, torch.Generator()).numpy()
        self.shift = np.zeros(self.uniform.shape)
        self.is_uniform, self.was_best = np.zeros(lanes, bool), np.zeros(lanes, bool)

    def _renew(self, last_hold: np.ndarray) -> np.ndarray:
        """Which lanes are due a new draw. Those decide whether it is a uniform action."""
        if len(self.level) != len(last_hold):
            self._allocate(len(last_hold))
        level, left = self.level, self.left
        left -= last_hold
        # An episode's first decision has no last hold.
        begins = last_hold == 0
        is_new = begins | (left <= 0)
        draws = torch.rand(2, len(left)).numpy()
        level[begins] = (level[begins] + GOLDEN_STEP) % 1
        np.copyto(left, (1 + draws[1]) * self.correlation_time, where=is_new)
        share = 1.0 if self.warmup else _uneven(self.random_share, level)
        np.copyto(self.is_uniform, draws[0] < share, where=is_new)
        return is_new

    def _discrete(self, best: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        np.copyto(self.uniform, self.model.actions.random(len(best)).numpy(), where=is_new)
        return np.where(self.is_uniform, self.uniform, best)

    def _continuous(self, best: np.ndarray, box: Box, is_new: np.ndarray) -> np.ndarray:
        (reach, size), (low, high) = self._widths(), np.array([box.low, box.high])
        shift = size * (self.noise / 2) * (high - low)
        np.copyto(self.shift, shift * torch.randn(*best.shape).numpy(), where=is_new)
        np.copyto(self.uniform, box.random(len(best)).numpy(), where=is_new)
        shift = reach * np.where(self.is_uniform[:, None], self.uniform - best, self.shift)
        return np.minimum(np.maximum(best + shift, low), high).astype(np.float32)

    def _widths(self) -> tuple[np.ndarray, np.ndarray]:
        """Each lane's share of the actions' range, and its noise as a share of the wildest.

        They change only when an episode begins or the model has learned."""
        reach, grain = self.model.resolution()
        level, grain = self.level[:, None], max(grain, self.least_grain)
        if (causes := (level.tobytes(), reach.tobytes(), grain)) != self._causes:
            reach = reach ** np.minimum(1, 0.5 + (1 - level) / WIDE_LEVELS / 2)
            size = np.exp(np.interp(level, [0, CALM_LEVELS, 1], np.log([FINEST_GRAIN, grain, 1])))
            self._causes, self._known_widths = causes, (reach, size)
        return self._known_widths


def _uneven(mean: float, level: np.ndarray) -> np.ndarray:
    """Chances with that `mean`, which grow geometrically with a `level` from 0 to 1."""
    size, usual = FINEST_GRAIN ** (1 - level), (FINEST_GRAIN - 1) / math.log(FINEST_GRAIN)
    return mean * size / usual if mean <= usual else 1 - (1 - size) * (1 - mean) / (1 - usual)


class CorrelatedExplorer(LanePolicy):
    """Drives an actor with noise that keeps its direction for about `correlation_time`.

    Noise drawn afresh at every short hold averages away before the system can respond. A
    stochastic actor sets its own spread; a deterministic one gets `noise` half ranges.
    """

    saved = ("drift",)

    def __init__(self, actor: SquashedGaussian, correlation_time: float, noise: float) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.actor, self.correlation_time, self.noise = actor, correlation_time, noise
        self.drift = torch.zeros(())

    def _explore(self, tensordict: TensorDictBase) -> TensorDictBase:
        observation, last_hold = tensordict.get(keys.OBSERVATION), tensordict.get(keys.DURATION)
        noise = torch.randn(len(observation), len(self.actor.scale.low)).to(observation.device)
        # At first there is no noise to remember, even where a warm-up took the last decision.
        if self.correlation_time and self.drift.ndim:
            # An Ornstein–Uhlenbeck step.
            memory = _memory(last_hold, self.correlation_time)
            noise = memory * self.drift.to(noise.device) + (1 - memory * memory).sqrt() * noise
        self.drift = noise
        if self.actor.stochastic:
            return tensordict.set(keys.ACTION, self.actor.action(observation, noise))
        scale = self.actor.scale
        action = self.actor.mode(observation) + self.noise * scale.radius * noise
        return tensordict.set(keys.ACTION, action.clamp(scale.low, scale.high))


class WarmUp(LanePolicy):
    """Takes uniform actions for its first `decisions`, and then leaves them to `explorer`.

    Each is kept for `correlation_time` on average, so that it has the same effect on any clock.
    """

    saved = ("left", "held")

    def __init__(
        self,
        explorer: TensorDictModuleBase,
        actions: ActionSet,
        decisions: int,
        correlation_time: float,
    ) -> None:
        super().__init__()
        self.in_keys, self.out_keys = [keys.OBSERVATION, keys.DURATION], [keys.ACTION]
        self.explorer, self.actions, self.correlation_time = explorer, actions, correlation_time
        self.left, self.held = decisions, actions.random(1, torch.Generator())

    def _explore(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.left <= 0:
            return self.explorer(tensordict)
        last_hold = tensordict.get(keys.DURATION)
        keep = _keeper(last_hold, self.correlation_time)
        self.held = keep(self.held, self.actions.random(len(last_hold)))
        self.left -= len(last_hold)
        return tensordict.set(keys.ACTION, self.held)


def _keeper(last_hold: Tensor, correlation_time: float) -> Callable[..., Tensor]:
    """A function of an old and a new draw that keeps the old one in some lanes."""
    device = last_hold.device
    if not correlation_time:
        return lambda old, new: new.to(device)
    kept = torch.rand_like(last_hold) < _memory(last_hold, correlation_time)
    return lambda old, new: _choose(kept, old.to(device), new.to(device))


def _choose(mask: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`first` in the lanes of `mask`, `[lanes, 1]`, and `second` in the others."""
    return torch.where(mask if second.ndim > 1 else mask[:, 0], first, second)


def _memory(last_hold: Tensor, correlation_time: float) -> Tensor:
    """How much of the last decision's noise remains. An episode's first has no last hold."""
    return torch.exp(last_hold / -correlation_time) * (last_hold > 0)
