"""All that changes as a run goes on, and the steps that change it."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.data import ReplayBuffer
from torchrl.objectives import LossModule

from hamflow import keys
from hamflow.accelerate.products import supported
from hamflow.agents.agent import Agent
from hamflow.data import WindowReplay
from hamflow.data.long_holds import without_long_holds
from hamflow.data.storage import PackedStorage
from hamflow.data.transformed import consistent
from hamflow.errors import SettingError
from hamflow.plumbing.resumable import Resumable
from hamflow.training.imagination import Imagination
from hamflow.training.referee import Referee
from hamflow.training.sources.base import Source
from hamflow.training.update import Update
from hamflow.training.watchdog import Watchdog

NORMALIZING_SHARE = 0.25
"""Observation statistics are fixed after this share of a run, so that the fit can settle."""
OPENING_SHARE = 0.5
"""An agent from a log may leave the logged actions ever further over this share of a run online."""
WORTH_COMPILING = 5_000
"""The number of updates from which compiling repays its time."""
ROWS_AT_ONCE = 32_768
"""Batches are sampled together up to this many rows."""
FOLLOWS, LEAST_INTERVAL, FOLLOWED_ROWS = 200, 25, 2_048
"""Scales follow the data so often in a run, at least so many updates apart, on so many rows."""


class Learner(Resumable):
    """The state of a run. It draws on torch's global generator."""

    saved = ("decisions", "outputs", "rows", "reported")

    def __init__(
        self, agent: Agent, source: Source, replay: ReplayBuffer, loss: LossModule
    ) -> None:
        self.agent, self.source, self.replay = agent, source, replay
        settings = agent.settings
        _require_shared(agent, loss)
        is_cpu, wanted = agent.device.type == "cpu", settings.compile
        is_native = is_cpu and (wanted or settings.updates >= WORTH_COMPILING)
        self.update = Update(
            self._placed(loss),
            settings.batch_size,
            settings.schedule,
            "eager" if wanted is False else "native" if is_native else "graph",
            supported(settings.precision) if is_cpu else "float32",
            settings.weight_decay,
            settings.delays(agent.model),
            clips=settings.follows_data,
        )
        self.imagination = Imagination(agent) if settings.imagines else None
        self.watchdog, self.referee = Watchdog(agent), Referee(agent, source)
        self.decisions, self.total = 0, source.total
        self.outputs: dict[str, float] = {}
        """The loss's outputs over the last updates."""
        self.rows: list[dict[str, float]] = []
        """The progress table."""
        self.reported = 0
        """How many of the `evaluations` are behind it."""

    @property
    def owed(self) -> int:
        """The updates that are due before more is collected."""
        return self.agent.settings.updates_due(self.decisions, self.total) - self.update.count

    @property
    def due(self) -> int:
        """How many of the `evaluations` its progress has reached, or 0 amid a round's updates."""
        settings = self.agent.settings
        if self.source.is_fixed:
            return settings.evaluations * self.update.count // settings.updates
        is_ready = self.outputs and not self.owed
        return settings.evaluations * self.decisions // self.total if is_ready else 0

    def learn(self) -> None:
        """Take some of the updates that are owed."""
        batch_size = self.agent.settings.batch_size
        count = min(self.owed, max(1, ROWS_AT_ONCE // batch_size))
        self._follow(count)
        batch = self.sample(count * batch_size)
        if self.imagination is not None:
            batch = self.imagination(batch, self.update.count / self.agent.settings.updates)
        self.outputs = self.update(batch)
        self.watchdog.check(self.outputs, self.update.count)

    def store(self, batch: TensorDictBase) -> None:
        """Put a batch of `[lanes, steps]` into replay."""
        agent, batch = self.agent, self._placed(batch)
        extrapolates = getattr(self.update.loss, "richardson", False)
        batch.set("next", consistent(batch.get("next"), extrapolates=extrapolates))
        transitions = batch.reshape(-1)
        self._extend(batch)
        self.watchdog.include(transitions)
        # Trained networks depend on the statistics that they were trained with.
        is_early = not agent.continued and self.decisions < NORMALIZING_SHARE * self.total
        is_early = is_early and not agent.settings.follows_data
        if agent.settings.normalize and is_early and not self.source.is_fixed:
            agent.model.normalizer.include(transitions.get(keys.OBSERVATION))
        self.decisions += len(transitions)
        self._anneal()

    def sample(self, rows: int) -> TensorDictBase:
        """A sample from replay, beside the networks."""
        if isinstance(self.replay.storage, PackedStorage):
            return self._placed(self.replay.sample(rows))
        # Another buffer may have a batch size of its own, or give fewer rows at an epoch's end.
        size = self.replay.batch_size or self.agent.settings.batch_size
        parts: list[TensorDictBase] = []
        while sum(len(part) for part in parts) < rows:
            parts.append(self.replay.sample(size))
        return self._placed(torch.cat(parts)[:rows])

    def snapshot(self) -> dict[str, Any]:
        state = super().snapshot() | {name: part.snapshot() for name, part in self._parts().items()}
        state["model"], state["random"] = self.agent.model.state_dict(), torch.get_rng_state()
        if self.agent.device.type == "cuda":
            state["gpu_random"] = torch.cuda.get_rng_state(self.agent.device)
        is_needed = self.decisions and not self.source.is_fixed
        state["replay"] = self.replay.state_dict() if is_needed else None
        return state | self.source.snapshot() | self.referee.snapshot()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.agent.model.load_state_dict(state["model"])
        self._anneal()
        for name, part in self._parts().items():
            part.restore(state[name])
        torch.set_rng_state(state["random"])
        if self.agent.device.type == "cuda" and "gpu_random" in state:
            torch.cuda.set_rng_state(state["gpu_random"], self.agent.device)
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"])
        self.referee.restore(state)
        self.source.restore(state, self.agent.settings.seed)
        if self.decisions and self.source.is_fixed:
            self._extend(self._placed(next(iter(self.source))))
        if (
            self.decisions
            and not self.source.is_resumable
            and isinstance(self.replay, WindowReplay)
        ):
            self.replay.interrupt()

    def _placed(self, part: Any) -> Any:
        return part if self.agent.device.type == "cpu" else part.to(self.agent.device)

    def _follow(self, count: int) -> None:
        """Let the networks' scales follow the data, if that is due within `count` updates."""
        agent, done = self.agent, self.update.count
        settings = agent.settings
        interval = max(LEAST_INTERVAL, settings.updates // FOLLOWS)
        if settings.follows_data and (done + count) // interval > done // interval:
            # Trained networks depend on the observation statistics that they were trained with.
            share = 1.0 if agent.continued or self.source.is_fixed else done / settings.updates
            settings.follow(agent.model, self.update.loss, self.sample(FOLLOWED_ROWS), share)

    def _extend(self, batch: Any) -> None:
        batch = without_long_holds(batch, self.agent.settings.discount_rate)
        batch = self.agent.settings.before_replay(self.agent.model, batch)
        if not isinstance(self.replay, WindowReplay) and self.replay.storage.ndim == 1:
            batch = batch.exclude(keys.NEW_DRAW).reshape(-1)
        self.replay.extend(batch)

    def _anneal(self) -> None:
        model, share = self.agent.model, self.decisions / self.total
        self.agent.settings.anneal(model, share)
        if model.behaviour is not None and not self.source.is_fixed:
            model.behaviour.support.freedom.clamp_(min=min(1.0, share / OPENING_SHARE))

    def _parts(self) -> dict[str, Resumable]:
        parts: dict[str, Resumable] = {"update": self.update, "watchdog": self.watchdog}
        return parts | ({"imagination": self.imagination} if self.imagination else {})


def _require_shared(agent: Agent, loss: LossModule) -> None:
    """Refuse a loss whose policy the agent would lack, when it is evaluated, saved and returned."""
    actor = getattr(loss, "actor_network_params", None)
    own, trained = set(agent.model.parameters()), set(loss.parameters())
    if not own & trained or (actor is not None and not set(actor.parameters()) <= own):
        raise SettingError(
            "The loss trains networks that are not the agent's. Make it from those of agent.model."
            " For networks of your own, have an algorithm's model method return a TorchRLModel."
        )
