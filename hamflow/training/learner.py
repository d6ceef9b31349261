"""All that changes as a run goes on, and the steps that change it."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer
from torchrl.objectives import LossModule

from hamflow import keys, seeds
from hamflow.algorithms import Settings
from hamflow.data import WindowReplay
from hamflow.resumable import Resumable
from hamflow.training.agent import Agent
from hamflow.training.compiler import has_compiler
from hamflow.training.products import supported
from hamflow.training.update import Mode, Update
from hamflow.training.watchdog import Watchdog

NORMALIZING_SHARE = 0.25
"""Observation statistics are fixed after this share of a run, so that the fit can settle."""
WORTH_COMPILING = 5_000
"""The number of updates from which compiling repays its time."""
ROWS_AT_ONCE = 32_768
"""Batches are sampled together up to this many rows."""


class Learner(Resumable):
    """Alternates collecting and updating. It draws on torch's global generator."""

    saved = ("decisions", "outputs", "rows", "reported")

    def __init__(
        self, agent: Agent, collector: Collector, replay: ReplayBuffer, loss: LossModule
    ) -> None:
        self.agent, self.collector, self.replay = agent, collector, replay
        # A collector lets go of these when it fails.
        self.env, self._policy = collector.env, collector.policy
        settings = agent.settings
        mode = _update_mode(settings)
        self.update = Update(
            loss,
            settings.batch_size,
            settings.schedule,
            mode,
            "float32" if mode == "eager" else supported(settings.precision),
            settings.weight_decay,
            settings.delays(agent.model),
        )
        self.watchdog = Watchdog(agent)
        self.decisions, self.total = 0, collector.total_frames
        self.outputs: dict[str, float] = {}
        """The loss's outputs over the last updates."""
        self.rows: list[dict[str, float]] = []
        """The progress table."""
        self.reported = 0
        """How many of the `evaluations` are behind it."""
        self.is_collecting = False

    @property
    def owed(self) -> int:
        """The updates that are due before more is collected."""
        return self.agent.settings.updates_due(self.decisions, self.total) - self.update.count

    def steps(self) -> Iterator[None]:
        """Run to the end, pausing wherever a `snapshot` can be taken."""
        batches, batch_size = iter(self.collector), self.agent.settings.batch_size
        yield
        while self.owed or self.decisions < self.total:
            if self.owed:
                count = min(self.owed, max(1, ROWS_AT_ONCE // batch_size))
                self.outputs = self.update(self.replay.sample(count * batch_size))
                self.watchdog.check(self.outputs, self.update.count)
            else:
                self.is_collecting = True
                batch = next(batches)
                self.is_collecting = False
                self._store(batch)
            yield

    def snapshot(self) -> dict[str, Any]:
        state = super().snapshot() | {name: part.snapshot() for name, part in self._parts().items()}
        state["model"], state["random"] = self.agent.model.state_dict(), torch.get_rng_state()
        state["replay"] = self.replay.state_dict() if self.decisions else None
        if self.env.simulator.is_resumable:
            # A collector's own state_dict leaves out the observations that it will act on next.
            state["env"], state["carrier"] = self.env.snapshot(), self.collector._carrier
        return state

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.agent.model.load_state_dict(state["model"])
        self.agent.settings.anneal(self.agent.model, self.decisions / self.total)
        for name, part in self._parts().items():
            part.restore(state[name])
        torch.set_rng_state(state["random"])
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"])
        if "env" in state:
            self.env.restore(state["env"])
            self.collector._carrier = state["carrier"]
        elif self.decisions:
            print(
                "The state of your environment cannot be saved, so its episodes restart. The"
                " networks, the optimiser and the replay go on from the checkpoint.",
                file=sys.stderr,
            )
            self.env.set_seed(seeds.stream(self.agent.settings.seed, f"{self.decisions}"))
            self.collector.reset()
            if isinstance(self.replay, WindowReplay):
                self.replay.interrupt()

    def _store(self, batch: Any) -> None:
        agent, transitions = self.agent, batch.reshape(-1)
        self.replay.extend(batch if isinstance(self.replay, WindowReplay) else transitions)
        self.watchdog.include(transitions)
        # Trained networks depend on the statistics that they were trained with.
        is_early = not agent.continued and self.decisions < NORMALIZING_SHARE * self.total
        if agent.settings.normalize and is_early:
            agent.model.normalizer.include(transitions.get(keys.OBSERVATION))
        self.decisions += len(transitions)
        agent.settings.anneal(agent.model, self.decisions / self.total)

    def _parts(self) -> dict[str, Resumable]:
        policy = self._policy.named_modules(prefix="policy")
        explorers = {name: part for name, part in policy if isinstance(part, Resumable)}
        return {"update": self.update, "watchdog": self.watchdog, **explorers}


def _update_mode(settings: Settings) -> Mode:
    if settings.compile is False:
        return "eager"
    if not settings.compile and settings.updates < WORTH_COMPILING:
        return "graph"
    if has_compiler():
        return "native"
    print("No C++ compiler was found, so updates run uncompiled and slower.", file=sys.stderr)
    return "graph"
