"""Transitions from the lanes of an environment, through a TorchRL collector."""

import math
import sys
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.collectors import Collector

from hamflow import keys
from hamflow.accelerate import next_input
from hamflow.agents.agent import Agent
from hamflow.agents.guides import StartFrom, guides_of
from hamflow.algorithms import Settings, System
from hamflow.envs import TimedEnv
from hamflow.envs.custom.factory import USUAL_DECISIONS
from hamflow.envs.harness import Harness, Harnessed, Plan, harnessed
from hamflow.errors import SettingError
from hamflow.evaluation import pricing
from hamflow.evaluation.trial import Measurement
from hamflow.plumbing import seeds
from hamflow.plumbing.resumable import Resumable
from hamflow.runs.environments import describe
from hamflow.training.defaults import continued_settings, made, starting_settings
from hamflow.training.sources.base import Source, planned
from hamflow.training.sources.traits import measured

COLLECTING = {"track_traj_ids": False, "auto_register_policy_transforms": False}
"""Options of TorchRL's `Collector` that spare it work which hamflow has no use for."""
PRICE_MOVES = 20
"""The price of a cost moves at each evaluation, so a run with a limit takes this many."""


class Lanes(Source):
    """What `collector` gathers, or by default the agent's own explorer on copies of `env`."""

    env: TimedEnv
    lanes: Any
    """The collector's environment, or None if that is in other processes."""
    _policy: Any

    def __init__(
        self, env: TimedEnv, collector: Any = None, start_from: StartFrom | None = None
    ) -> None:
        self.start_from, self._is_settled = start_from, False
        self.env, self.collector, self.description = env, collector, describe(env)

    def settings(
        self, kind: type[Settings], earlier: Agent | None, given: dict[str, Any]
    ) -> Settings:
        if earlier is None:
            preset = given.pop("preset", None)
            if self.start_from and "decisions" not in self.env.origin.defaults:
                # The user's controller decides for one lane at a time, as in their own environment.
                given = {"decisions": USUAL_DECISIONS} | given
            if given.get("cost_limit") is not None:
                given = {"evaluations": PRICE_MOVES} | given
            return made(kind, starting_settings(kind, self.env, preset, given))
        earlier.require_fit(self.env)
        if (horizon := earlier.system.scales.horizon) != self.env.simulator.horizon:
            raise SettingError(
                f"The agent was trained for the horizon {horizon}, but the environment has"
                f" {self.env.simulator.horizon}. Pass one with the same, or train a new agent."
            )
        return made(kind, continued_settings(earlier, given))

    def system(self, asked: Settings, earlier: Agent | None) -> tuple[System, TensorDictBase]:
        plan = self._plan(asked, earlier, self.env.mean_duration)
        return measured(self._harnessed(plan), asked)

    def open(self, agent: Agent) -> None:
        settings = agent.settings
        if self.collector is not None and agent.harness:
            _require_harnessed(getattr(self.collector, "env", None))
        self.env = agent.harnessed(self.env)
        if self.collector is None:
            # Making a collector tries the policy, which draws random numbers.
            with seeds.seeded(settings.seed, "collector"):
                self.collector = Collector(
                    training_lanes(agent, self.env).without_fingerprint(),
                    settings.explorer(agent.model),
                    frames_per_batch=settings.decisions_per_round,
                    total_frames=settings.total_decisions,
                    **COLLECTING,
                )
        total = self.collector.total_frames
        self.total = total if 0 < total < math.inf else settings.total_decisions
        # A collector lets go of its environment and its policy when it fails.
        self.lanes, self._policy = (getattr(self.collector, x, None) for x in ("env", "policy"))
        is_ours = isinstance(self.lanes, TimedEnv) and next_input(self.collector) is not None
        self.is_resumable = is_ours and self.lanes.simulator.is_resumable

    def __iter__(self) -> Iterator[TensorDictBase]:
        for batch in self.collector:
            yield trimmed(batch if batch.ndim == 2 else batch.reshape(-1, batch.shape[-1]))
            if self.lanes is None:
                # Its workers have copies of the policy.
                self.collector.update_policy_weights_(self._policy)

    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        self.last = Measurement.of(agent, self.env, episodes, agent.settings.seed)
        found = self.last.episodes
        row = {"integrated_return": fmean(found.integrated), "reward_sum": fmean(found.reward_sum)}
        return row | self._priced(agent, pricing.cost_rate(found)[0])

    def finish(self, agent: Agent) -> None:
        self._is_settled, limit = True, agent.settings.cost_limit
        agent.settings.refine(agent.model, self.env, agent.system)
        if agent.harness and limit is not None and not self.env.simulator.is_single:
            pricing.settle(agent, self.env, agent.harness, limit)

    def snapshot(self) -> dict[str, Any]:
        state = {name: part.snapshot() for name, part in self._explorers().items()}
        if self.is_resumable:
            state["env"], state["carrier"] = self.lanes.snapshot(), next_input(self.collector)
        return state

    def restore(self, state: dict[str, Any], seed: int) -> None:
        for name, part in self._explorers().items():
            part.restore(state[name])
        if "env" in state:
            self.lanes.restore(state["env"])
            next_input(self.collector).update(state["carrier"].to(self.lanes.device))
        elif state["decisions"]:
            say_episodes_restart("your environment")
            self.collector.set_seed(seeds.stream(seed, f"{state['decisions']}"))
            self.collector.reset()

    def close(self) -> None:
        if self.collector is not None:
            self.collector.shutdown()

    def _plan(self, asked: Settings, earlier: Agent | None, hold: float) -> Plan | None:
        spaces = self.env.layout, self.env.actions
        return planned(asked, earlier, spaces, hold, is_guided=self.start_from is not None)

    def _harnessed(self, plan: Plan | None) -> TimedEnv:
        """For a look at the plant before there is an agent. The cost has no price yet."""
        if plan is None:
            return self.env
        return harnessed(self.env, Harness(plan), guides_of(self.start_from, plan), charges=True)

    def _priced(self, agent: Agent, cost_rate: float) -> dict[str, float]:
        """The columns of a run with a `cost_limit`. The price then moves towards meeting that."""
        if agent.harness is None or (limit := agent.settings.cost_limit) is None:
            return {}
        row = {"cost_rate": cost_rate, "cost_limit": limit, "cost_price": agent.harness.price}
        if not (self._is_settled or math.isnan(cost_rate)):
            pricing.steer(agent.harness, cost_rate, limit, agent.system.scales.reward_spread)
        return row

    def _explorers(self) -> dict[str, Resumable]:
        is_here = self.lanes is not None and isinstance(self._policy, torch.nn.Module)
        parts = self._policy.named_modules(prefix="policy") if is_here else ()
        return {name: part for name, part in parts if isinstance(part, Resumable)}


def _require_harnessed(env: Any) -> None:
    env = getattr(env, "base_env", env)
    if env is not None and not isinstance(getattr(env, "simulator", None), Harnessed):
        raise SettingError(
            "With memory or a limit, the collector has to step the agent's harness. Give it"
            " hamflow.training.training_lanes(agent, env)."
        )


def trimmed(batch: TensorDictBase) -> TensorDictBase:
    """Without the entries that only repeat the transition before, so that replay stays small."""
    ends = keys.DONE, keys.TERMINATED, keys.TRUNCATED
    unread = ("next", keys.TRUNCATED), keys.COST, ("next", keys.COST)
    return batch.exclude(*keys.OF_A_HOLD, *keys.COEFFICIENTS, *ends, *unread)


def say_episodes_restart(holder: str) -> None:
    print(
        f"The state of {holder} cannot be saved, so its episodes restart. The networks, the"
        " optimiser and the replay go on from the checkpoint.",
        file=sys.stderr,
    )


def training_lanes(agent: Agent, env: TimedEnv, worker: int = 0, workers: int = 1) -> TimedEnv:
    """A copy of `env` with the agent's number of lanes, on the random stream for training.

    Where several `workers` have as many lanes each, `shortest_episode` is spread over them all."""
    device = None if agent.device.type == "cpu" else agent.device
    if agent.harness:
        env = agent.harnessed(env, charges=True)
    lanes = agent.settings.lanes_of(env, seeds.stream(agent.settings.seed, "training"), device)
    lanes.runaway = agent.system.runaway
    if agent.settings.shortest_episode:
        lanes.cut_short(_episode_caps(agent, lanes.lanes * workers)[worker::workers])
    return lanes


def _episode_caps(agent: Agent, lanes: int) -> torch.Tensor:
    """Counts of decisions, spaced geometrically. The first lane keeps whole episodes."""
    shortest = agent.settings.shortest_episode / agent.system.scales.mean_duration
    # A fixed spread, because a trial cannot show how long a good policy's episodes will last.
    caps = shortest * 16 ** torch.linspace(1, 0, lanes, dtype=torch.float64)
    caps[0] = torch.inf
    return caps.round()
