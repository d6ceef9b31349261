"""Where a run's transitions come from: lanes of an environment, or a log."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from tensordict import TensorDictBase
from torchrl.collectors import Collector

from hamflow import seeds
from hamflow.data import logged
from hamflow.envs import TimedEnv
from hamflow.resumable import Resumable
from hamflow.training.agent import Agent
from hamflow.training.preparation import training_lanes
from hamflow.training.saving import describe
from hamflow.training.trial import Measurement

if TYPE_CHECKING:
    from hamflow.tables import Log

COLLECTING = {"track_traj_ids": False, "auto_register_policy_transforms": False}
"""Options of TorchRL's `Collector` that spare it work which hamflow has no use for."""


class Source(ABC):
    """Batches of `[lanes, steps]`, and the means to judge an agent."""

    total: int
    """How many transitions it gives."""
    description: dict[str, Any]
    """What a run folder records of it."""
    is_resumable = True
    """Whether its `snapshot` is all of its state."""
    is_fixed = False
    """Whether it gives everything in its first batch, and the same each time."""

    @abstractmethod
    def __iter__(self) -> Iterator[TensorDictBase]: ...

    @abstractmethod
    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        """The figures of a row of progress.csv."""

    def require_fit(self, agent: Agent) -> None:  # noqa: B027 (a log's checksum already tells)
        """Refuse an agent with other observations or actions."""

    def snapshot(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any], seed: int) -> None:  # noqa: B027 (a log has no state)
        """Go on from a `snapshot`. What that lacks starts afresh from `seed`."""

    def close(self) -> None:  # noqa: B027 (a log holds nothing open)
        """Release what it holds."""


class Simulated(Source):
    """Transitions from copies of `env`, in which an agent can be judged as well."""

    def __init__(self, env: TimedEnv, total: int) -> None:
        self.env, self.total, self.description = env, total, describe(env)
        self.last: Measurement | None = None
        """The newest evaluation, which the verdict goes on from."""

    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        self.last = Measurement.of(agent, self.env, episodes, agent.settings.seed)
        found = self.last.episodes
        return {"integrated_return": fmean(found.integrated), "reward_sum": fmean(found.reward_sum)}

    def require_fit(self, agent: Agent) -> None:
        agent.require_fit(self.env)


class Lanes(Simulated):
    """What a TorchRL collector gathers."""

    def __init__(self, collector: Collector) -> None:
        # A collector lets go of its environment and its policy when it fails.
        super().__init__(collector.env, collector.total_frames)
        self.collector, self._policy = collector, collector.policy
        self.is_resumable = self.env.simulator.is_resumable

    @classmethod
    def of(cls, agent: Agent, env: TimedEnv) -> Self:
        """The standard collector for `agent`."""
        settings = agent.settings
        # Making a collector tries the policy, which draws random numbers.
        with seeds.seeded(settings.seed, "collector"):
            collector = Collector(
                training_lanes(agent, env),
                settings.explorer(agent.model),
                frames_per_batch=settings.decisions_per_round,
                total_frames=settings.total_decisions,
                **COLLECTING,
            )
        return cls(collector)

    def __iter__(self) -> Iterator[TensorDictBase]:
        return iter(self.collector)

    def snapshot(self) -> dict[str, Any]:
        state = {name: part.snapshot() for name, part in self._explorers().items()}
        if self.is_resumable:
            # A collector's own state_dict leaves out the observations that it will act on next.
            state["env"], state["carrier"] = self.env.snapshot(), self.collector._carrier
        return state

    def restore(self, state: dict[str, Any], seed: int) -> None:
        for name, part in self._explorers().items():
            part.restore(state[name])
        if "env" in state:
            self.env.restore(state["env"])
            self.collector._carrier = state["carrier"].to(self.env.device)
        elif state["decisions"]:
            say_episodes_restart("your environment")
            self.env.set_seed(seeds.stream(seed, f"{state['decisions']}"))
            self.collector.reset()

    def close(self) -> None:
        self.collector.shutdown()

    def _explorers(self) -> dict[str, Resumable]:
        parts = self._policy.named_modules(prefix="policy")
        return {name: part for name, part in parts if isinstance(part, Resumable)}


def say_episodes_restart(holder: str) -> None:
    print(
        f"The state of {holder} cannot be saved, so its episodes restart. The networks, the"
        " optimiser and the replay go on from the checkpoint.",
        file=sys.stderr,
    )


class Logged(Source):
    """A log. With nothing to act in, an agent is judged by its own estimates."""

    is_fixed = True

    def __init__(self, log: "Log") -> None:
        self.log, self.total, self.description = log, log.transitions, describe(log)

    def __iter__(self) -> Iterator[TensorDictBase]:
        yield logged.transitions(self.log).unsqueeze(0)

    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        observations = self.log.observation(
            np.random.default_rng(0).integers(self.log.rows, size=4_096)
        )
        return {
            "integrated_return": math.nan,
            "reward_sum": math.nan,
            "logged_value": float(agent.logged_value(observations).mean()),
            "policy_value": float(agent.value(observations).mean()),
        }
