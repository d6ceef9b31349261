"""A simulator and a clock as a TorchRL environment, with the keys of a timed transition."""

import copy
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Generator, Tensor
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from hamflow import clocks, keys
from hamflow.accelerate import unchecked_tensordict
from hamflow.actions import Box
from hamflow.data.transformed import MARKED, fingerprint
from hamflow.envs.runaway import Runaway
from hamflow.envs.simulator import Simulator
from hamflow.errors import SettingError, require_count
from hamflow.layouts import Layout

MOST_LANES = 1_000_000
ENDS = (keys.DONE, keys.TERMINATED, keys.TRUNCATED)


@dataclass(frozen=True)
class DecisionCap:
    """On `clock`, and on no other, an episode is truncated after `decisions`."""

    clock: clocks.Clock
    decisions: int


@dataclass(frozen=True)
class Origin:
    """How `hamflow.make` built an environment, and the settings that the task brings."""

    name: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    cap: DecisionCap | None = None
    preset: str | None = None
    """The preset that `defaults` refine, unless the user names another."""
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Further settings, under the name of the one algorithm that they are for."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What the options led to, where they name a file that may change."""


class TimedEnv(EnvBase):
    """A batch of lanes, each holding its action for a duration of its own."""

    def __init__(
        self,
        simulator: Simulator,
        clock: clocks.Clock,
        lanes: int = 64,
        seed: int = 0,
        origin: Origin | None = None,
        device: torch.device | None = None,
    ) -> None:
        require_count("lanes", lanes, most=MOST_LANES)
        require_count("seed", seed, least=0)
        lanes, seed = int(lanes), int(seed)
        super().__init__(batch_size=[lanes], device=device)
        self.lanes = lanes
        self.clock = clock
        self.mean_duration = clocks.mean_duration(clock)
        self.origin = origin or Origin()
        cap = self.origin.cap
        self.decision_cap = cap.decisions if cap and cap.clock == clock else None
        self._caps = torch.tensor(self.decision_cap) if self.decision_cap else None
        self._decisions = torch.zeros(lanes, 1, dtype=torch.int64)
        self.runaway: Runaway | None = None
        self.actions = simulator.actions
        self.layout = simulator.layout or Layout.vector(simulator.observation_size)
        self.generator = Generator().manual_seed(seed)
        self.simulator = copy.copy(simulator)
        self.simulator.allocate(lanes, self.generator)
        if device is not None:
            self.simulator.move(device)
        self._has_fingerprint = True
        self._declare_specs()

    def spawn(
        self,
        lanes: int,
        seed: int,
        clock: clocks.Clock | None = None,
        device: torch.device | None = None,
    ) -> "TimedEnv":
        """The same system with lanes and a random stream of its own. This one is not touched."""
        if clock is not None and self.simulator.keeps_time:
            raise SettingError(
                "This environment decides how long its steps last, so it takes no other clock."
                " Make one that has the steps you want, and pass that."
            )
        return TimedEnv(self.simulator, clock or self.clock, lanes, seed, self.origin, device)

    def cut_short(self, caps: Tensor) -> None:
        """Truncate each lane's episodes at its own count of decisions, unless they end sooner."""
        self._caps = caps.clamp(max=self.decision_cap or torch.inf)[:, None]

    def without_fingerprint(self) -> Self:
        """Spare the steps that entry, where no transform will follow."""
        self._has_fingerprint = False
        spec = self.full_observation_spec.clone()
        del spec[keys.FINGERPRINT]
        self.observation_spec = spec
        return self

    def snapshot(self) -> dict[str, Any]:
        """The state of the random stream and of every lane. It is not a copy."""
        own = {"generator": self.generator.get_state(), "decisions": self._decisions}
        return own | {"simulator": self.simulator.snapshot()}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a `snapshot` of an environment that was made in the same way."""
        self.generator.set_state(state["generator"])
        self._decisions.copy_(state["decisions"])
        self.simulator.restore(state["simulator"])

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.simulator.close()
        super().close(raise_if_closed=raise_if_closed)

    def _declare_specs(self) -> None:
        lanes = self.lanes
        vector, scalar = (lanes, self.simulator.observation_size), (lanes, 1)
        timed = (
            keys.DURATION,
            keys.LUMP,
            keys.REWARD_RATE,
            keys.MIDPOINT_DURATION,
            keys.MIDPOINT_REWARD,
            *[keys.COST] * self.simulator.shows_cost,
        )
        # TorchRL silently drops a key that no spec names.
        self.observation_spec = Composite(
            {key: Unbounded(vector) for key in (keys.OBSERVATION, keys.MIDPOINT)}
            | {key: Unbounded(scalar) for key in timed}
            | {keys.FINGERPRINT: Unbounded((lanes, len(MARKED)))},
            shape=[lanes],
        )
        self.reward_spec = Unbounded(scalar)
        self.full_done_spec = Composite(
            {key: Categorical(2, scalar, dtype=torch.bool) for key in ENDS}, shape=[lanes]
        )
        if isinstance(self.actions, Box):
            shape = (lanes, self.actions.size)
            low, high = torch.tensor([self.actions.low, self.actions.high])
            self.action_spec = Bounded(low.expand(shape), high.expand(shape), shape)
        else:
            self.action_spec = Categorical(self.actions.size, (lanes,))

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self.generator.manual_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        mask = torch.ones(self.lanes, dtype=torch.bool) if mask is None else mask
        start = self.observation_spec.zero().update(self.full_done_spec.zero())
        return start.set(keys.OBSERVATION, self._restart(mask))

    def maybe_reset(self, tensordict: TensorDictBase) -> TensorDictBase:
        # Among many lanes one ends at most steps, and TorchRL's reset takes as long as a step.
        if not (done := tensordict.get(keys.DONE)).numpy(force=True).any():
            return tensordict
        entries = dict(tensordict.items())
        seen = torch.where(done, self._restart(done), entries[keys.OBSERVATION])
        for name in {*self.observation_spec.keys(), *ENDS} - {keys.OBSERVATION}:
            entries[name] = entries[name].masked_fill(done, 0)
        entries[keys.OBSERVATION] = seen
        return unchecked_tensordict(entries, self.batch_size, tensordict.device)

    def _restart(self, mask: Tensor) -> Tensor:
        mask = mask.reshape(-1).cpu()
        self._decisions.masked_fill_(mask[:, None], 0)
        return self.simulator.restart(mask).to(self.device, torch.float32, copy=True)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        # Every shape is already set, and checking them takes as long as a few lanes of physics.
        entries = self.advance(tensordict.get(keys.ACTION).detach())
        if not self.simulator.shows_cost:
            entries.pop(keys.COST, None)
        if self._has_fingerprint:
            entries[keys.FINGERPRINT] = fingerprint(entries)
        return unchecked_tensordict(entries, self.batch_size, self.device)

    def advance(self, action: Tensor) -> dict[str, Tensor]:
        """Hold `action` in every lane, and return the entries that `step` puts under "next"."""
        duration = clocks.draw(self.clock, self.lanes, self.generator)
        hold = self.simulator.hold(action.to(self.simulator.device), duration)
        # Copies, because a simulator may go on writing into what it returned.
        entries = {
            key: entry.reshape(self.lanes, -1).to(
                self.device, torch.float32 if entry.is_floating_point() else entry.dtype, copy=True
            )
            for key, entry in hold._asdict().items()
            if entry is not None
        }
        if self._caps is not None:
            entries[keys.TRUNCATED] |= (self._decisions.add_(1) >= self._caps).to(self.device)
        if self.runaway is not None:
            lost = self.runaway(entries[keys.OBSERVATION], entries[keys.REWARD_RATE])
            charge = lost * entries[keys.REWARD_RATE] / self.runaway.discount_rate
            entries[keys.TERMINATED] |= lost
            entries[keys.LUMP] += charge
            entries[keys.REWARD] += charge
        entries[keys.DONE] = entries[keys.TERMINATED] | entries[keys.TRUNCATED]
        return entries

    def _step_proc_data(self, next_tensordict_out: TensorDictBase) -> TensorDictBase:
        # TorchRL would reshape the reward and fill in missing flags. `_step` leaves it neither.
        return next_tensordict_out
