"""What every algorithm provides: settings, networks, a loss and a way to explore."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, make_dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import RandomSampler, ReplayBuffer
from torchrl.data.replay_buffers import Sampler
from torchrl.objectives import LossModule

from hamflow.algorithms.settings.fields import (
    BatchSize,
    NonNegative,
    NumberOrAuto,
    Positive,
    Role,
    Share,
    check,
    hints,
)
from hamflow.algorithms.settings.networks import NetworkOptions
from hamflow.algorithms.settings.plant import PlantOptions
from hamflow.algorithms.settings.run import RunOptions
from hamflow.algorithms.settings.system import System
from hamflow.data import DurationSampler, PackedStorage, WindowReplay
from hamflow.envs.harness import Harness
from hamflow.envs.timed import TimedEnv
from hamflow.errors import SettingError
from hamflow.modules.custom import Networks
from hamflow.modules.model import Model
from hamflow.modules.temperature import Temperature

BRISK_POLYAK_RATE = 0.06
"""The rate at which a flow starts, before `Settings.schedule` slows it."""
ROBOT = {
    "lanes": 32,
    "decisions_per_update": 10.0,
    "batch_size": 256,
    "width": 256,
    "depth": 2,
    "learning_rate": 1e-3,
    "weight_decay": 0.02,
    "precision": "bfloat16",
}
"""The size and the pace for systems with many joints."""
USERS_PACE = 20.0
"""The decisions for each update in a user's environment, where they cost more."""


@dataclass(frozen=True, kw_only=True)
class Settings(RunOptions, NetworkOptions, PlantOptions, ABC):
    """An algorithm and its settings. A subclass provides `model`, `loss` and `explorer`."""

    departures: ClassVar[dict[str, dict[str, Any]]] = {}
    """What a `variant` changes in each preset, and under "users" in `for_users`."""

    discount_rate: Annotated[NonNegative, Role.BUILT_IN]
    """β, per unit of time. Built-in tasks bring their own."""
    batch_size: BatchSize = 256
    """Transitions in each update."""
    learning_rate: Positive = 1e-3
    """Adam's peak rate."""
    weight_decay: NonNegative = 0.0
    """How much weight matrices shrink at each update, as a share of the learning rate."""
    polyak_rate: Share = 0.0
    """How far each update moves a target network towards the trained one."""
    decay: bool = True
    """Whether the learning rate and the Polyak rate follow their schedules, or stay level."""
    duration_sampling: bool = True
    """Whether replay is sampled in proportion to duration, or uniformly."""
    response_time: NonNegative = 0.0
    """How long an action takes to show, in time units. By default 5% of the lookahead."""
    window: NumberOrAuto = 0.0
    """In time units. A shorter hold is joined to those after it, for a multi-step target. That
    finds a good policy sooner, but V and q then take on some of the exploration. "auto" makes
    windows last about the response time, where they apply: not with `richardson`."""
    richardson: Annotated[bool | None, Role.BUILT_IN, Role.NEEDS_AN_ENV] = False
    """Correct V and q towards continuous time, wherever a hold has a midpoint."""
    allow_unstable: bool = False
    """Accept an effective flow step above the mean duration."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                check(field.name, value, hints(type(self))[field.name])
        super().__post_init__()

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        """Named groups of settings for `env`."""
        return {"robot": ROBOT | {"window": "auto"}}

    @classmethod
    def for_users(cls) -> dict[str, Any]:
        """The settings that differ in a user's environment, whose decisions may come very fast."""
        return {"window": "auto", "decisions_per_update": USERS_PACE}

    @classmethod
    def for_logs(cls) -> dict[str, Any]:
        """The settings that differ where the data is a log."""
        return {"richardson": False, "updates": 8_000}

    @property
    def follows_data(self) -> bool:
        """Whether `follow` keeps the networks' scales, and outlying gradients are clipped."""
        return False

    @property
    def imagines(self) -> bool:
        """Whether a learned drift gives sampled transitions other actions."""
        return False

    @property
    def fixed_temperature(self) -> float:
        """α where it is chosen, and 0 where it is tuned or the policy is deterministic."""
        return 0.0

    def resolve(self, system: System) -> Self:
        """These settings with nothing left to follow from the problem, checked against it."""
        sized = self._sized(system, 1_000_000, 512)
        return replace(
            sized,
            updates=sized._updates(),
            width=self.width or 64,
            window=self._window(system, None),
            polyak_rate=self.polyak_rate or BRISK_POLYAK_RATE,
        )

    @abstractmethod
    def model(self, system: System, own: Networks) -> Model:
        """New networks, made of the user's `own` layers where there are any."""

    def whole_model(self, system: System, own: Networks) -> Model:
        """`model` with the system's harness, whose price is then saved with the weights."""
        model = self.model(system, own)
        if system.plan is not None:
            model.harness = Harness(system.plan)
        return model

    @abstractmethod
    def loss(self, model: Model, system: System) -> LossModule:
        """The loss that trains `model`."""

    @abstractmethod
    def explorer(self, model: Model) -> TensorDictModuleBase:
        """The policy that collects data."""

    def lanes_of(self, env: TimedEnv, seed: int, device: torch.device | None = None) -> TimedEnv:
        """The copy of `env` that collects data."""
        return env.spawn(self.lanes, seed, device=device)

    def replay(self) -> ReplayBuffer:
        """An empty replay buffer."""
        if self.window:
            # Drawn by its first hold alone, a window that a fall cuts short would count too much.
            return WindowReplay(
                self.replay_capacity, float(self.window), by_duration=self.duration_sampling
            )
        storage = PackedStorage(self.replay_capacity, midpoints=bool(self.richardson))
        return ReplayBuffer(storage=storage, sampler=self._sampler(), collate_fn=lambda rows: rows)

    def schedule(self, update: int) -> tuple[float, float]:
        """The learning rate and the Polyak rate after `update` steps."""
        if not self.decay:
            return self.learning_rate, self.polyak_rate
        share = (update + 1) / (self.updates + 1)
        factor = min(max(share / 0.02, (update + 1) / 2_000), 1 - share)
        # A fast flow finds a policy soon, and a slow one refines it.
        slowing = max(1 / 3, min(1.0, 12_000 / (update + 1)))
        return self.learning_rate * factor, self.polyak_rate * slowing

    def before_replay(self, model: Model, batch: TensorDictBase) -> TensorDictBase:
        """What to store of a collected batch of `[lanes, steps]`."""
        return batch

    def delays(self, model: Model) -> dict[Tensor, int]:
        """The parameters that are stepped only once in so many updates."""
        return {}

    def anneal(self, model: Model, share: float) -> None:
        """Move what the model itself schedules to where it is after `share` of the run."""

    def follow(self, model: Model, loss: LossModule, batch: TensorDictBase, share: float) -> None:
        """Move the networks' scales towards those of `batch`, after `share` of the updates."""

    def refine(self, model: Model, env: TimedEnv, system: System) -> None:
        """Improve `model` after its last update, by what else `env` can tell."""

    def _temperature(self, system: System) -> Temperature:
        return Temperature(0.0)

    def _response_time(self, system: System) -> float:
        scales = system.scales
        return max(scales.mean_duration, self.response_time or 0.05 * scales.lookahead)

    def _usual_window(self, system: System) -> float:
        return self._response_time(system) - system.scales.mean_duration

    def _window(self, system: System, obstacle: str | None) -> float:
        """The span of windows. An `obstacle` is a reason why this algorithm can have none."""
        if self.richardson:
            obstacle = "richardson needs one action throughout a transition"
        if self.window == "auto":
            return 0.0 if obstacle else self._usual_window(system)
        if self.window and obstacle:
            raise SettingError(
                f"window is {self.window}, but {obstacle}. Pass window=0, or change that."
            )
        if self.window > 10 * (lookahead := system.scales.lookahead):
            raise SettingError(
                f"window is {self.window}, but rewards matter for only {lookahead:.3g}"
                " ahead. Pass a shorter one, in the clock's time unit and not in steps."
            )
        return self.window

    def _sampler(self) -> Sampler:
        return DurationSampler() if self.duration_sampling else RandomSampler()

    def _row_bytes(self, system: System) -> int:
        return system.row_bytes(bool(self.richardson))


def variant(
    name: str, kind: type[Settings], departures: dict[str, Any] | None = None, **defaults: Any
) -> type[Settings]:
    """`kind` with other `defaults`, and with `Settings.departures` from its presets."""
    changed = [(setting, hints(kind)[setting], value) for setting, value in defaults.items()]
    return make_dataclass(
        name,
        changed,
        bases=(kind,),
        namespace={"departures": departures or {}},
        frozen=True,
        kw_only=True,
        module="hamflow.algorithms",
    )
