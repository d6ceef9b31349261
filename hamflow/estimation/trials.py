"""The episodes on a fitted model that an estimate is made from."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Generator, Tensor

from hamflow import keys
from hamflow.actions import Box
from hamflow.envs.simulator import Hold
from hamflow.estimation.ensemble import MEMBERS
from hamflow.estimation.simulator import FittedSimulator
from hamflow.formulas import rates

COVER_STRIDE = 4
"""The cover is looked up at every so many holds, since that costs more than the hold."""
PEAK = (0.85, 0.999)
"""The quantiles of the logged reward rates that count as near the best, and as the best."""
SHARED_SHARE = 0.5
"""Of each member's lanes, the share whose starts and noise are those of the other members too. They
show how the members differ, and the others add precision."""


@dataclass
class Exposure:
    """How far a policy's episodes rest on what a model cannot know. All are discounted means."""

    outside: float = 0.0
    """The share of time outside the log's cover."""
    astray: float = 0.0
    """The share of time since first leaving it. The model may wrongly bring an episode back."""
    headroom: float = 0.0
    """What more would be earned if every rate near the best logged one were the best. A model
    rounds off a sharp peak, which a dithered log seldom hits and a steady policy may sit on."""


class Trial(FittedSimulator):
    """Its episodes stand for endless ones: the last reward rate is paid for ever, as a lump. Its
    copies all add the first episode of each lane to one `exposure`."""

    imitates = False
    """Whether it ignores the actions that it is given, and acts as the log did, dither included."""

    def prepare(self, discount_rate: float) -> Self:
        self.discount_rate, self.exposure = discount_rate, Exposure()
        logged = self.model.rows.get(("next", keys.REWARD_RATE))[self.model.checked]
        self._high, self._best = logged.quantile(torch.tensor(PEAK)).tolist()
        return self

    def allocate(self, lanes: int, generator: Generator) -> None:
        super().allocate(lanes, generator)
        lane = torch.arange(lanes)
        self._stream = torch.where(lane < shared_lanes(lanes), lane - lane % MEMBERS, lane)
        self._holds, self._outside, self._running = 0, lane < 0, lane >= 0
        self._has_left = self._outside

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        # Drawn either way, so that imitation meets the same noise as any policy.
        draws = self._uniform(1 + self.actions.size)
        if self.imitates:
            action = self._logged_action(draws)
        rate, duration = self.discount_rate, duration[self._stream]
        weight = rates.discount(self.elapsed, rate) * rates.hold_weight(duration, rate)
        hold, weight = self._ended(super().hold(action, duration)), weight * self._running
        room = (self._best - hold.reward_rate).clamp(min=0) * (hold.reward_rate > self._high)
        self.exposure.outside += rate * (weight * self._outside).mean().item()
        self._has_left = self._has_left | self._outside
        self.exposure.astray += rate * (weight * self._has_left).mean().item()
        self.exposure.headroom += (weight * room).mean().item()
        self._running = self._running & ~(hold.terminated | hold.truncated)
        return hold

    def _ended(self, hold: Hold) -> Hold:
        rest = hold.truncated * hold.reward_rate / self.discount_rate
        return hold._replace(reward=hold.reward + rest, lump=hold.lump + rest)

    def _starts(self) -> tuple[Tensor, Tensor]:
        # Evenly through the log's starts, once by the shared lanes and once by the others.
        lanes = len(self._seen)
        shared = shared_lanes(lanes)
        is_shared = self._stream < shared
        place = torch.where(is_shared, self._stream + MEMBERS / 2, self._stream - shared + 0.5)
        share = place / torch.where(is_shared, shared, lanes - shared)
        return self.starts[(share * len(self.starts)).long()], torch.zeros_like(self._past)

    def _uniform(self, columns: int) -> Tensor:
        return super()._uniform(columns)[self._stream]

    def _is_outside(self, action: Tensor) -> Tensor:
        if self._holds % COVER_STRIDE == 0:
            self._outside = super()._is_outside(action)
        self._holds += 1
        return self._outside

    def _logged_action(self, draws: Tensor) -> Tensor:
        found = self._conduct()
        if isinstance(self.actions, Box):
            action = self.model.conduct.drawn(found, draws, torch.ones(()))
            return action.clamp(self.memory.low, self.memory.high)
        passed = found.chance.cumsum(1) < draws[:, :1] * found.chance.sum(1, keepdim=True)
        return passed.sum(1).clamp(max=self.actions.size - 1)


class Retrial(Trial):
    """Acts as the log did from some of its `rows`, each for its own of the `spans` of time."""

    imitates = True
    rows: Tensor
    spans: Tensor

    def allocate(self, lanes: int, generator: Generator) -> None:
        super().allocate(lanes, generator)
        self._stream = torch.arange(lanes)

    def _ended(self, hold: Hold) -> Hold:
        over = (self.elapsed - self.spans).clamp(min=0)
        is_over = self.elapsed >= self.spans * (1 - 1e-4)
        reward = hold.reward - hold.reward_rate * over
        return hold._replace(reward=reward, truncated=is_over & ~hold.terminated)

    def _starts(self) -> tuple[Tensor, Tensor]:
        return self.model.rows.get(keys.OBSERVATION)[self.rows], self.model.past[self.rows]

    def _is_outside(self, action: Tensor) -> Tensor:
        return self._outside


def shared_lanes(lanes: int) -> int:
    """How many come first, and share their noise among the members."""
    return int(SHARED_SHARE * lanes / MEMBERS) * MEMBERS
