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
from hamflow.algorithms import Settings, System
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError
from hamflow.evaluation.trial import Measurement
from hamflow.plumbing import seeds
from hamflow.plumbing.resumable import Resumable
from hamflow.runs.environments import describe
from hamflow.training.defaults import continued_settings, made, starting_settings
from hamflow.training.sources.base import Source
from hamflow.training.sources.traits import measured

COLLECTING = {"track_traj_ids": False, "auto_register_policy_transforms": False}
"""Options of TorchRL's `Collector` that spare it work which hamflow has no use for."""


class Lanes(Source):
    """What `collector` gathers, or by default the agent's own explorer on copies of `env`."""

    env: TimedEnv
    lanes: Any
    """The collector's environment, or None if that is in other processes."""
    _policy: Any

    def __init__(self, env: TimedEnv, collector: Any = None) -> None:
        self.env, self.collector, self.description = env, collector, describe(env)

    def settings(
        self, kind: type[Settings], earlier: Agent | None, given: dict[str, Any]
    ) -> Settings:
        if earlier is None:
            preset = given.pop("preset", None)
            return made(kind, starting_settings(kind, self.env, preset, given))
        earlier.require_fit(self.env)
        if (horizon := earlier.system.scales.horizon) != self.env.simulator.horizon:
            raise SettingError(
                f"The agent was trained for the horizon {horizon}, but the environment has"
                f" {self.env.simulator.horizon}. Pass one with the same, or train a new agent."
            )
        return made(kind, continued_settings(earlier, given))

    def system(self, asked: Settings) -> tuple[System, TensorDictBase]:
        return measured(self.env, asked)

    def open(self, agent: Agent) -> None:
        settings = agent.settings
        agent.require_fit(self.env)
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
        return {"integrated_return": fmean(found.integrated), "reward_sum": fmean(found.reward_sum)}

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

    def _explorers(self) -> dict[str, Resumable]:
        is_here = self.lanes is not None and isinstance(self._policy, torch.nn.Module)
        parts = self._policy.named_modules(prefix="policy") if is_here else ()
        return {name: part for name, part in parts if isinstance(part, Resumable)}


def trimmed(batch: TensorDictBase) -> TensorDictBase:
    """Without the entries that only repeat the transition before, so that replay stays small."""
    ends = keys.DONE, keys.TERMINATED, keys.TRUNCATED
    return batch.exclude(*keys.OF_A_HOLD, *keys.COEFFICIENTS, *ends, ("next", keys.TRUNCATED))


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
