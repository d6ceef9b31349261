"""Transitions from a plant that exists once. Every step of it comes out of the budget."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.agents.guides import StartFrom
from hamflow.algorithms import Settings, System
from hamflow.data.scales import require_finite_value
from hamflow.envs import TimedEnv
from hamflow.envs.custom.factory import SINGLE_DECISIONS
from hamflow.errors import SettingError, require_count
from hamflow.evaluation.sparing import LEAST_PAIRS
from hamflow.plumbing import seeds
from hamflow.training.sources.caution import Caution
from hamflow.training.sources.lanes import PRICE_MOVES, Lanes, training_lanes, trimmed
from hamflow.training.sources.opening import Opening, episode, longest_episode
from hamflow.training.sources.traits import shown_by

VERDICT_SHARE, MOST_VERDICT_SHARE = 0.2, 0.45
"""Of the budget. The verdict takes more than the first only to fit its fewest episodes."""


class Rig(Lanes):
    """Whole episodes, between which the agent learns, so that no decision waits for an update."""

    is_resumable = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._opening: list[TensorDictBase] = []
        self._given, self._caution = 0, Caution(0.0)
        self._recent: list[tuple[float, ...]] = []
        self._figures = (math.nan,) * 3

    def settings(
        self, kind: type[Settings], earlier: Agent | None, given: dict[str, Any]
    ) -> Settings:
        if given.get("lanes", 1) > 1 or given.get("collectors"):
            raise SettingError(
                "This environment exists only once, so it has one lane. Leave out lanes and"
                " collectors, or pass a function that builds a new environment at every call."
            )
        # Rows are made of training's own episodes, and so take no steps.
        usual = {"evaluations": PRICE_MOVES}
        if earlier and not earlier.system.is_single:
            usual |= {"decisions": SINGLE_DECISIONS, "lanes": 1, "replay_capacity": 0}
        asked = super().settings(kind, earlier, usual | given)
        if asked.warmup > asked.decisions // 4:
            raise SettingError(
                f"warmup is {asked.warmup:,}, but the verdict needs part of the budget too. Pass at"
                " most a quarter of decisions."
            )
        require_count("On an environment that exists once, decisions", asked.decisions, least=60)
        return asked

    def system(self, asked: Settings, earlier: Agent | None) -> tuple[System, TensorDictBase]:
        require_finite_value(asked.discount_rate, self.env.simulator.horizon)

        opening = Opening(asked, self._harnessed)
        with seeds.seeded(asked.seed, "opening"):
            # The filters' time constants have to wait until the clock has been seen.
            hold = opening.begin(self._plan(dataclasses.replace(asked, memory=0), earlier, 1.0))
            env = opening.explore(plan := self._plan(asked, earlier, hold))
        # Trained networks keep the offsets that they were trained for.
        env, self._opening = self._harnessed(plan) if earlier else env, opening.episodes
        self._caution = Caution(opening.earned)
        steps: Any = torch.cat(self._opening, 1)[0]
        steps.set(keys.LANE, torch.zeros(len(steps), dtype=torch.long))
        system, typical = shown_by(steps, env, asked)
        return dataclasses.replace(system, episode_decisions=opening.length), typical

    def open(self, agent: Agent) -> None:
        settings, system = agent.settings, agent.system
        self.env, self._agent = agent.harnessed(self.env), agent
        self._policy = settings.explorer(agent.model)
        self.lanes = training_lanes(agent, self.env)
        least = LEAST_PAIRS * (2 if system.is_guided else 3) * system.episode_decisions
        share = min(MOST_VERDICT_SHARE, max(VERDICT_SHARE, least / settings.decisions))
        # The opening's first episode is not given.
        self.total = int((1 - share) * settings.decisions) - system.episode_decisions

    def __iter__(self) -> Iterator[TensorDictBase]:
        settings = self._agent.settings
        for batch in self._opening:
            # It was collected before there was a price.
            batch.get(("next", keys.REWARD)).sub_(self._charges(batch))
        if self._opening:
            # As one batch, so that no checkpoint falls between steps that are already spent.
            yield torch.cat([self._counted(batch) for batch in self._opening], 1)
        while True:
            longest = min(longest_episode(settings), self.total - self._given)
            # A new copy each time, so that the verdict finds the plant free whenever it comes.
            with closing(self.lanes.spawn(1, seeds.stream(settings.seed, f"{self._given}"))) as one:
                batch = episode(one.without_fingerprint(), self._explorer(), longest)
            batch = self._counted(batch)
            self._caution.include(self._recent[-1][0])
            yield batch

    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        """Of the training episodes since the last row, exploration included."""
        if self._recent:
            earned, summed, cost, time = map(fmean, zip(*self._recent, strict=True))
            self._figures, self._recent = (earned, summed, cost / time), []
        row = {"integrated_return": self._figures[0], "reward_sum": self._figures[1]}
        return row | self._priced(agent, self._figures[2])

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"caution": self._caution.snapshot()}

    def restore(self, state: dict[str, Any], seed: int) -> None:
        for name, part in self._explorers().items():
            part.restore(state[name])
        self._given = state["decisions"]
        self._caution.restore(state["caution"])

    def _explorer(self) -> Callable[[TensorDictBase], TensorDictBase]:
        """For the next episode. Under a cost limit, earning less may be just what is asked."""
        agent, share = self._agent, self._caution.share
        if not agent.system.is_guided or agent.settings.cost_limit is not None:
            return self._policy
        return lambda state: (step := self._policy(state)).set(
            keys.ACTION, share * step[keys.ACTION]
        )

    def _charges(self, batch: TensorDictBase) -> Tensor:
        if (harness := self._agent.harness) is None or not harness.plan.has_price:
            return torch.zeros(())
        return harness.price_at(batch.get(keys.OBSERVATION)) * batch.get(("next", keys.COST))

    def _counted(self, batch: TensorDictBase) -> TensorDictBase:
        after = batch.get("next")
        self._given += batch.numel()
        earned, time = after.get(keys.REWARD) + self._charges(batch), after.get(keys.DURATION)
        summed = earned if self.env.simulator.pays_amounts else earned / time
        columns = earned, summed, after.get(keys.COST, torch.zeros(())), time
        self._recent.append(tuple(column.sum().item() for column in columns))
        return trimmed(batch)


def source_on(env: TimedEnv, start_from: StartFrom | None = None) -> Lanes:
    """The source of transitions that suits `env`."""
    return (Rig if env.simulator.is_single else Lanes)(env, start_from=start_from)
