"""Setting an agent against rivals on paired episodes, within an allowance of steps."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor, nn

from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.evaluation import controllers, pricing
from hamflow.evaluation.returns import standard_error
from hamflow.evaluation.rollouts import Actor, Episodes, Visit, roll_out
from hamflow.modules.model import Model
from hamflow.plumbing import seeds
from hamflow.plumbing.threads import threads

Weights = dict[str, Tensor]

BUDGET_SHARE = 1 / 8
"""The allowance, as a share of the run's decisions. A close call may take as much again."""
BRIEF_DECISIONS = 5_000
"""After a shorter run, a close call stays undecided."""
EQUATION_DISCOUNT = 16
"""Equations are stepped for so many lanes in about the time of one lane of anything else."""
LEAST_EPISODES, MOST_EPISODES = 6, 1_024
"""Of one comparison, whatever the allowance."""
DEVIATIONS = 2.33
"""One-sided 1% at each look, which leaves room for looking a few times."""
PATIENCE = 4
"""A rival's episodes are cut at this many times the usual length, in case they never end."""


@dataclass(frozen=True)
class Measurement:
    """Episodes of an agent's own policy, with a sample of its decisions."""

    episodes: Episodes
    visits: list[Visit]
    seed: int

    @classmethod
    def of(cls, agent: Agent, env: TimedEnv, episodes: int, seed: int) -> Self:
        """The episodes that `hamflow.evaluate` runs."""
        visits: list[Visit] = []
        actor, settings = controllers.of_model(agent.model, agent.device), agent.settings
        with threads(settings.threads):
            found = roll_out(actor, env, episodes, seed, settings.discount_rate, visits=visits)
        return cls(found, visits, seed)


@dataclass(frozen=True)
class Duel:
    """By how much the agent's returns exceed a rival's, episode by episode."""

    ours: Episodes
    theirs: Episodes
    gains: np.ndarray
    """Under a `cost_limit`, after each side is charged for breaking it."""

    @classmethod
    def of(cls, agent: Agent, ours: Episodes, theirs: Episodes) -> Self:
        return cls(ours, theirs, pricing.charged(ours, agent) - pricing.charged(theirs, agent))

    @property
    def rival(self) -> np.ndarray:
        """The rival's own integrated returns."""
        return self.theirs.integrated

    @property
    def discounted_gains(self) -> np.ndarray:
        return self.ours.discounted - self.theirs.discounted


def exceeds(gains: np.ndarray, margin: float) -> bool | None:
    """Whether the mean of paired `gains` is clearly above `margin`, or above twice that and clearly
    above 0. None if they cannot tell."""
    if len(gains) < LEAST_EPISODES:
        return None
    # Student's quantile, to first order.
    reach = DEVIATIONS + (DEVIATIONS**3 + DEVIATIONS) / (4 * (len(gains) - 1))
    # One catastrophe of the rival's widens the error more than it raises the mean. Where the count
    # of wins is clear as well, gains may be capped, which can only understate them.
    mostly_wins = (gains > margin).mean() > (1 + DEVIATIONS / len(gains) ** 0.5) / 2
    for each in [gains, np.minimum(gains, np.median(gains))] if mostly_wins else [gains]:
        if each.mean() - reach * standard_error(each) > margin * (each.mean() <= 2 * margin):
            return True
    return None if gains.mean() + reach * standard_error(gains) > margin else False


def weights_of(model: nn.Module) -> Weights:
    """A copy, on the processor."""
    return {name: each.cpu().clone() for name, each in model.state_dict().items()}


@contextmanager
def _wearing(model: Model, weights: Weights) -> Iterator[None]:
    """Weights are swapped in place, because a user's networks may not allow a copy."""
    own = weights_of(model)
    model.load_state_dict(weights)
    try:
        yield
    finally:
        model.load_state_dict(own)


class Trial:
    """The agent's episodes are run once, in rounds, and every rival meets the same ones."""

    def __init__(self, agent: Agent, env: TimedEnv, first: Measurement, decisions: int) -> None:
        self.agent, self.env, self.first = agent, env, first
        self.has_cheap_lanes = env.simulator.has_equations
        discount = EQUATION_DISCOUNT if self.has_cheap_lanes else 1
        self.allowance = BUDGET_SHARE * discount * decisions
        self.is_brief, self.steps = decisions < BRIEF_DECISIONS, 0
        self.length = int(first.episodes.decisions.max())
        """The decisions that a batch of episodes is expected to take."""
        self.is_agent_s_turn = False
        """After an error, whether that came from the agent's own episodes."""
        self.batches = 0
        """How many times rivals have been run."""
        self._rounds = [first.episodes]

    @property
    def returns(self) -> np.ndarray:
        """The integrated returns of all the agent's episodes."""
        return np.concatenate([each.integrated for each in self._rounds])

    def seed(self, purpose: str) -> int:
        return seeds.stream(self.first.seed, f"verdict {purpose}")

    def run(
        self,
        actor: Actor,
        count: int,
        seed: int,
        starts: np.ndarray | None = None,
        longest: int | None = None,
    ) -> Episodes:
        """A rival's episodes, charged to the allowance."""
        longest = longest or PATIENCE * max(self.length, self.agent.system.episode_decisions)
        rate = self.agent.settings.discount_rate
        self.batches += 1
        found = roll_out(actor, self.env, count, seed, rate, starts=starts, longest=longest)
        self.steps += int(found.steps.sum())
        return found

    def duel(self, actor: Actor, margin: float, weights: Weights | None = None) -> Duel:
        """Run more episodes until it is clear whether the agent leads by `margin`, or too costly.

        With `weights`, the rival is the agent as it was. Those were chosen on the first episodes,
        so they meet fresh ones, and it is they that have to lead.
        """
        rounds: dict[int, Episodes] = {}
        as_challenger = weights is not None
        for number, count in self._schedule(rounds, as_challenger):
            seed = self.seed(f"round {number}") if number else self.first.seed
            with _wearing(self.agent.model, weights) if weights else nullcontext():
                rounds[number] = self.run(actor, count, seed)
            if number == len(self._rounds):
                self.is_agent_s_turn = True
                self._rounds.append(Measurement.of(self.agent, self.env, count, seed).episodes)
                self.is_agent_s_turn = False
                self.steps += int(self._rounds[-1].steps.sum())
            ours = [self._rounds[each].first(len(theirs)) for each, theirs in rounds.items()]
            duel = Duel.of(self.agent, Episodes.joined(ours), Episodes.joined(rounds.values()))
            if exceeds(-duel.gains if as_challenger else duel.gains, margin) is not None:
                break
        return duel

    def _schedule(self, done: dict[int, Episodes], is_fresh: bool) -> Iterator[tuple[int, int]]:
        """The rounds of a duel and their counts of episodes, given those `done` so far."""
        usual = max(LEAST_EPISODES, min(32, int(self.allowance / (8 * self.length))))
        if not is_fresh:
            # Equations share one stream, so only a batch of the same size has the same noise.
            whole = len(self._rounds[0])
            yield 0, whole if self.has_cheap_lanes else min(usual, whole)
            if len(done[0]) < whole and not self.is_brief:
                yield 0, whole
        for number in (1, 2):
            so_far, is_run = sum(map(len, done.values())), number < len(self._rounds)
            wanted = min(MOST_EPISODES, max(usual, (8 if self.has_cheap_lanes else 3) * so_far))
            count = len(self._rounds[number]) if is_run else wanted
            if so_far >= LEAST_EPISODES:
                left = (2 * self.allowance - self.steps) / (1 if is_run else 2)
                count = min(count, int(left / self.length))
                if count < LEAST_EPISODES or self.is_brief:
                    return
            yield number, count
