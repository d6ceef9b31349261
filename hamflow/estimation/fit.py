"""A model of a log, with its cover, its doubts and its check against the logged returns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow import keys
from hamflow.actions import Box
from hamflow.agents.agent import Agent
from hamflow.data import logged
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError
from hamflow.estimation import doubts
from hamflow.estimation.blocks import blocks_of, first_rows, is_held_out, part_of
from hamflow.estimation.cover import Cover
from hamflow.estimation.ensemble import MEMBERS
from hamflow.estimation.model import Model, memory_of
from hamflow.estimation.simulator import FittedSimulator
from hamflow.estimation.trials import Exposure, Retrial, Trial
from hamflow.evaluation import controllers
from hamflow.evaluation.controllers import Controller
from hamflow.evaluation.returns import acting, standard_error
from hamflow.evaluation.rollouts import Actor, roll_out
from hamflow.plumbing import seeds

if TYPE_CHECKING:
    from hamflow.tables import Log

LOOKAHEADS = 4
"""How long a simulated episode lasts."""
DECISIONS, LEAST_LANES, MOST_LANES = 80_000, 256, 2_048
"""A policy is simulated for about the first number of decisions, in so many lanes."""

_fits: "WeakKeyDictionary[Log, dict[tuple[float, int], Fit]]" = WeakKeyDictionary()


class Miss(NamedTuple):
    """By how much the logged returns exceed the model's under the logged behaviour."""

    mean: float
    standard_error: float


class Outcome(NamedTuple):
    """Of a policy in a `Trial`."""

    returns: np.ndarray
    exposure: Exposure


@dataclass(frozen=True, eq=False)
class LoggedClock:
    """Draws from the logged durations."""

    durations: Tensor

    def __call__(self, count: int, generator: Generator) -> Tensor:
        return self.durations[torch.randint(len(self.durations), (count,), generator=generator)]


class Fit:
    """Made from the `share` of a log that training holds out, or with 1 from all of it. Nothing is
    fitted until it is needed."""

    def __init__(self, log: "Log", share: float, seed: int) -> None:
        rows, self.seed = logged.transitions(log), seed
        blocks = blocks_of(log)
        chosen = is_held_out(blocks, share)
        self.rows = part_of(rows, chosen)
        self.blocks = blocks[chosen].unique(return_inverse=True)[1]
        self.scarcity = doubts.too_few(len(self.rows), len(self.blocks.unique()))
        self.actions, self.names = logged.actions_of(log), log.options["action"]
        starts = log.observation(logged.first_rows(log))
        # In order, so that an even pass through them is a stratified sample.
        self.starts = torch.from_numpy(starts[np.lexsort(starts.T[::-1])])
        hold = float(log.duration.sum()) / log.transitions
        self.memory = memory_of(size := starts.shape[1], self.actions, hold)
        recalled = self.memory.recall(*logged.columns(log))[torch.from_numpy(log.duration > 0)]
        self._past = recalled[chosen, :-size]
        self._checks: dict[float, tuple[Miss, Outcome]] = {}

    @classmethod
    def of(cls, log: "Log", share: float, seed: int) -> "Fit":
        """Kept as long as the log is, so that further policies cost only their simulation."""
        known = _fits.setdefault(log, {})
        if (share, seed) not in known:
            known[share, seed] = cls(log, share, seed)
        return known[share, seed]

    @cached_property
    def model(self) -> Model:
        with seeds.seeded(self.seed, "fitted model"):
            return Model(self.rows, self.blocks, self.actions, self._past)

    @cached_property
    def cover(self) -> Cover:
        with seeds.seeded(self.seed, "cover"):
            return Cover(self.model)

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        return (self.scarcity,) if self.scarcity else doubts.of_model(self.model, self.names)

    @property
    def clock(self) -> LoggedClock:
        return LoggedClock(self.rows.get(("next", keys.DURATION))[:, 0].double())

    def simulator[Kind: FittedSimulator](self, kind: type[Kind], duration: float) -> Kind:
        return kind(self.model, self.cover, self.memory, self.starts, duration)

    def tried(self, policy: Agent | Controller | None, discount_rate: float) -> Outcome:
        """On noise that is the same for every policy. None acts as the log did."""
        trial = self.simulator(Trial, LOOKAHEADS / discount_rate).prepare(discount_rate)
        trial.imitates = policy is None
        actor, env = self._idle(), TimedEnv(trial, self.clock, 1)
        if policy is not None:
            actor, env, in_turn = acting(policy, env)
            if in_turn:
                raise SettingError(
                    "An estimate runs hundreds of episodes side by side, but this controller cannot"
                    " be copied. Pass an object that copy.deepcopy can copy."
                )
        # A lane's member and its noise follow from its place in the one batch.
        env.simulator.most_lanes = None
        found = roll_out(actor, env, self._lanes(discount_rate), self.seed, discount_rate)
        return Outcome(found.discounted, trial.exposure)

    def checked(self, discount_rate: float) -> tuple[Miss, Outcome]:
        """The miss on blocks that members have not seen, and the logged behaviour's outcome."""
        if discount_rate not in self._checks:
            found = self._miss(discount_rate), self.tried(None, discount_rate)
            self._checks[discount_rate] = found
        return self._checks[discount_rate]

    def _miss(self, discount_rate: float) -> Miss:
        model, lanes = self.model, self._lanes(discount_rate)
        holds = LOOKAHEADS / discount_rate / model.mean_duration
        real = logged.returns(self.rows, discount_rate, max(0, round(math.log2(holds))))
        worth, discount = (real.get(key)[:, 0].double() for key in (logged.WORTH, logged.DISCOUNT))
        # Where blocks are long, a return begins as soon as the one before has ended.
        firsts = first_rows(self.blocks)
        place = torch.arange(len(self.rows)) - firsts[self.blocks]
        room = self.blocks.bincount()[self.blocks] - place
        begins = ((place == 0) | ((place % math.ceil(holds) == 0) & (room > holds / 2))).nonzero()
        begins, chosen = begins[:, 0], torch.empty(lanes // MEMBERS, MEMBERS, dtype=torch.long)
        generator = Generator().manual_seed(self.seed)
        for member, counts in enumerate(model.counts[:, begins]):
            unseen = begins[counts == counts.min()]
            order = torch.randperm(len(unseen), generator=generator)
            chosen[:, member] = unseen[order[torch.arange(len(chosen)) % len(unseen)]]
        retrial = self.simulator(Retrial, math.inf).prepare(discount_rate)
        retrial.rows = rows = chosen.flatten()
        retrial.spans = (-discount[rows].log()).clamp(max=2 * LOOKAHEADS) / discount_rate
        env = TimedEnv(retrial, self.clock, 1)
        found = roll_out(self._idle(), env, lanes, self.seed, discount_rate).discounted
        begun, which = rows.unique(return_inverse=True)
        gaps = worth[begun].numpy() - np.bincount(which, found) / np.bincount(which)
        # A return that is cut short shows only its share of the miss.
        gaps /= 1 - discount[begun].mean().item()
        return Miss(float(gaps.mean()), standard_error(gaps))

    def _lanes(self, discount_rate: float) -> int:
        wanted = DECISIONS * discount_rate * self.model.mean_duration / LOOKAHEADS
        return 2 * MEMBERS * round(min(MOST_LANES, max(LEAST_LANES, wanted)) / (2 * MEMBERS))

    def _idle(self) -> Actor:
        """For a simulator that chooses its own actions."""
        is_box = isinstance(self.actions, Box)
        return controllers.constant(np.zeros((1, self.actions.size) if is_box else 1, np.int64))
