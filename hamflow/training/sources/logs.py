"""Transitions from a log. With nothing to act in, an agent is judged on rows that are held out."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from hamflow.agents.agent import Agent
from hamflow.algorithms import Settings, System
from hamflow.algorithms.settings.fields import Role, marked
from hamflow.data import Scales, logged
from hamflow.envs.harness import Harness, Plan
from hamflow.errors import SettingError, require_positive
from hamflow.estimation.blocks import blocks_of, is_held_out, part_of
from hamflow.estimation.verdict import after_divergence, judge
from hamflow.evaluation.trial import weights_of
from hamflow.layouts import Layout
from hamflow.runs.environments import describe_log
from hamflow.runs.verdict import Verdict
from hamflow.training.defaults import continued_settings, made
from hamflow.training.sources.base import Source, planned
from hamflow.training.sources.cloning import fit_behaviour
from hamflow.training.sources.traits import regular_duration

if TYPE_CHECKING:
    from hamflow.tables import Log

HELD_OUT = 0.35
AMPLE_ROWS, LEAST_SHARE = 70_000, 1 / 8
"""With fewer rows than the first, the default updates fall in proportion, down to the second. More
would learn the noise by heart, and in the end diverge."""


class Logged(Source):
    is_fixed, score, axis = True, "mean_value", "updates"
    _plan: Plan | None = None

    def __init__(self, log: "Log") -> None:
        self.log, self.total, self.description = log, log.transitions, describe_log(log)
        self._spaces = Layout.vector(len(log.observation_columns)), logged.actions_of(log)

    def settings(
        self, kind: type[Settings], earlier: Agent | None, given: dict[str, Any]
    ) -> Settings:
        unusable = ["preset", *marked(kind, Role.SET_BY_A_LOG), *marked(kind, Role.NEEDS_AN_ENV)]
        # A limit of 0 is a limit, where other settings are then off.
        asked_for = given | {"cost_limit": given.get("cost_limit") is not None}
        if refused := [name for name in unusable if asked_for.get(name)]:
            raise SettingError(
                f"{refused[0]} needs an environment, but this is a log, all of which is used. Leave"
                " it out; the budget is updates."
            )
        if earlier is not None:
            self._require_like(earlier)
            given = continued_settings(earlier, self._still_unseen(earlier, given))
        kept = {name: value for name, value in given.items() if name not in unusable}
        usual = kind.for_logs() | {"held_out": HELD_OUT, "lanes": 1}
        self._hold_out(made(kind, usual | kept).held_out)
        if updates := usual.get("updates"):
            usual["updates"] = round(updates * min(1, max(LEAST_SHARE, self.total / AMPLE_ROWS)))
        asked = made(kind, usual | kept | {"decisions": self.total, "replay_capacity": self.total})
        require_positive("With a log, discount_rate", asked.discount_rate)
        return asked

    def system(self, asked: Settings, earlier: Agent | None) -> tuple[System, TensorDictBase]:
        hold = float(self.log.duration.sum()) / self.log.transitions
        self._plan = planned(asked, earlier, self._spaces, hold)
        typical = self._rows[:: 1 + self.total // 1_000_000]
        scales = Scales.measure(typical, asked.discount_rate)
        if scales.mean_duration > 5 * scales.lookahead:
            raise SettingError(
                f"Rows are {scales.mean_duration:.3g} apart, but at this discount_rate rewards"
                f" matter for only {scales.lookahead:.3g} ahead. Pass a rate per the log's time"
                " unit, which for dates is the second, or read the log with a time_unit."
            )
        episode = self.log.transitions // self.log.episodes
        layout, actions = self._spaces
        if plan := self._plan:
            plan = dataclasses.replace(plan, regular_duration=regular_duration(typical))
            layout = plan.policy_layout
        return System(layout, actions, scales, episode, None, None, True, plan=plan), typical

    def prime(self, agent: Agent, earlier: Agent | None, typical: TensorDictBase) -> None:
        """The agent learns the logged behaviour afresh."""
        if (behaviour := agent.model.behaviour) is None:
            raise SettingError(f"{agent.algorithm} cannot keep to a log. Pass an environment.")
        fresh = weights_of(behaviour)
        super().prime(agent, earlier, typical)
        behaviour.load_state_dict(fresh)
        fit_behaviour(agent, self._rows)

    def open(self, agent: Agent) -> None:
        agent.require_like(*self._spaces)
        self._plan = agent.system.plan
        self._hold_out(agent.settings.held_out)
        self._sound = weights_of(agent.model)
        # A run that was stopped has had a verdict.
        agent.set_reach(imitates=False)

    def __iter__(self) -> Iterator[TensorDictBase]:
        rows = part_of(self._rows, self._is_kept)
        # Replay keeps a copy.
        del self._rows
        yield rows.unsqueeze(0)

    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        model = agent.model
        assert model.behaviour is not None
        with torch.no_grad():
            seen = self._sample.to(agent.device)
            values = model.behaviour.value(seen)[0].mean().item(), model.value(seen).mean().item()
        figures = dict.fromkeys(("integrated_return", "reward_sum"), math.nan)
        return figures | {"logged_value": values[0], "mean_value": values[1]}

    def verdict(self, agent: Agent, divergence: str | None = None) -> Verdict | None:
        if not agent.settings.held_out:
            return None
        if divergence:
            # Even imitation passes through the actor, whose weights may now be NaN.
            agent.model.load_state_dict(self._sound)
        assert agent.model.behaviour is not None
        firsts = logged.first_rows(self.log)
        starts = self._observed(firsts[:: 1 + len(firsts) // 65_536]).to(agent.device)
        earned = agent.model.behaviour.value(starts)[0].mean().item()
        found = (
            after_divergence(divergence, earned) if divergence else judge(agent, self.log, earned)
        )
        agent.set_reach(imitates=found.imitates)
        return found

    @cached_property
    def _rows(self) -> TensorDictBase:
        return logged.transitions(self.log, None if self._plan is None else self._seen())

    @cached_property
    def _sample(self) -> Tensor:
        return self._observed(np.random.default_rng(0).integers(self.log.rows, size=4_096))

    def _observed(self, rows: np.ndarray) -> Tensor:
        """What an agent sees at these rows of the log."""
        if self._plan is None:
            return torch.tensor(self.log.observation(rows), dtype=torch.float32)
        return self._seen()[rows.tolist()]

    def _seen(self) -> Tensor:
        """Every row's observation, with what an agent would remember there."""
        assert self._plan is not None
        return Harness(self._plan).recall(*logged.columns(self.log))

    def _hold_out(self, share: float) -> None:
        self._is_kept = ~is_held_out(blocks_of(self.log), share)
        if not (total := int(self._is_kept.sum())):
            raise SettingError(f"held_out is {share}, which leaves nothing to train on. Lower it.")
        self.total = total

    def _still_unseen(self, earlier: Agent, given: dict[str, Any]) -> dict[str, Any]:
        """An agent cannot be judged on rows that an earlier run has trained it on."""
        if earlier.environment.get("checksum") != self.log.checksum:
            return given
        before = earlier.settings.held_out
        if given.get("held_out", before) > before:
            raise SettingError(
                f"The agent has been trained on all but a share of {before} of this log. Leave"
                " held_out out, or train a new agent."
            )
        return {"held_out": before} | given

    def _require_like(self, earlier: Agent) -> None:
        if not earlier.system.logged:
            raise SettingError(
                "This agent began in an environment, so nothing would keep it to the actions of a"
                " log. Train a new one on the log, and that one further in the environment."
            )
        earlier.require_like(*self._spaces)
        earlier.require_order(self.log.options)
