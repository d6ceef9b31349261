"""What CT-DDPG, DAU and q-learning share."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from hamflow.algorithms.settings.actor import WithActor, box_of
from hamflow.algorithms.settings.base import BRISK_POLYAK_RATE
from hamflow.algorithms.settings.decoupled import Decoupled
from hamflow.algorithms.settings.fields import (
    BatchSize,
    Count,
    NonNegative,
    NumberOrAuto,
    Positive,
    PositiveShare,
    between,
)
from hamflow.algorithms.settings.system import System
from hamflow.data import WindowReplay
from hamflow.envs import TimedEnv
from hamflow.envs.gym_tasks import GYM_TASKS
from hamflow.errors import SettingError
from hamflow.modules.custom import Networks
from hamflow.modules.decoupled import CentredModel, DecoupledModel
from hamflow.modules.model import Model
from hamflow.modules.temperature import Temperature
from hamflow.objectives import MartingaleLoss


@dataclass(frozen=True, kw_only=True)
class Martingale(WithActor, Decoupled):
    """V, q and an actor, fitted along windows of replay by the martingale loss."""

    batch_size: BatchSize = 256
    """Windows in each update."""
    learning_rate: Positive = 8e-3
    decisions_per_update: Positive = 125.0
    duration_sampling: bool = False
    """Whether a window's first row is drawn in proportion to its duration, or uniformly."""
    richardson: bool = False
    """Not available here: a window holds several actions."""
    window: NumberOrAuto = "auto"
    """In time units. A window goes on until it has lasted longer than this, so 0 gives single
    holds. "auto" is twice the response time. `most_holds` replaces it."""
    least_holds: Annotated[int, between(1)] = 1
    """The fewest holds in a window, where `most_holds` is given."""
    most_holds: Count = 0
    """If not 0, windows are a uniform number of holds up to this, whatever time those take."""
    pieces: Annotated[int, between(0, 1_024)] = 0
    """At how many holds of a window q is evaluated. Beyond that, random holds stand for the others,
    so that an update costs the same on any clock. By default 2, and more for a window that is long
    enough for the discount to vary."""
    every_q: bool = False
    """Whether gradients reach the q of every piece, as published. Under replay that is biased."""
    terminal_weight: NonNegative = 0.002
    """The weight of the loss that holds V to the terminal reward on stored final states."""
    side_share: PositiveShare = 0.125
    """The share of each batch that the terminal loss and q-learning's constraint use."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.richardson:
            raise SettingError("The martingale loss has no Richardson correction. Use picard.")
        if self.least_holds > max(1, self.most_holds):
            raise SettingError(
                f"least_holds is {self.least_holds}. Pass as many most_holds or more."
            )
        if self.most_holds and self.window not in (0, "auto"):
            raise SettingError("window and most_holds both set a length. Pass most_holds=0 too.")

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        pendulum, task = env.origin.name == "Pendulum-v1", GYM_TASKS.get(env.origin.name or "")
        small_step = task is not None and env.mean_duration < task.usual_step / 2
        paper: dict[str, Any] = {
            "every_q": True,
            "network": "plain",
            "depth": 2,
            "width": 64 if pendulum else 400,
            "time_features": "phase",
            "learning_rate": 3e-3 if pendulum else 3e-4,
            "batch_size": 256,
            "polyak_rate": 0.005,
            "lanes": 8,
            "decisions_per_update": 40.0 if small_step else 8.0,
            "actor_share": 1.0,
            "side_share": 1.0,
            "correlation_time": 0.0,
            "precision": "float32",
            "decay": False,
            "normalize": False,
        }
        if task is not None:
            paper |= {"discount_rate": 0.8, "warmup": 0, "shortest_episode": 0.0}
        if cls.window:
            paper |= {"least_holds": 2, "most_holds": 10, "pieces": 10}
        presets = super().presets(env) | {"paper": paper}
        presets["robot"]["window"] = cls.window
        return presets

    @classmethod
    def for_users(cls) -> dict[str, Any]:
        return super().for_users() | {"window": cls.window}

    def resolve(self, system: System) -> Self:
        box_of(system)
        sized = self._sized(system, 1_000_000, 1_024)
        window = 0.0 if self.most_holds else self._window(system, None)
        several = self.most_holds > 1 or window > 0
        if several and self.pieces == 1:
            raise SettingError("pieces is 1, which covers one hold. Pass 2 or more, or window=0.")
        pieces = self.pieces or 1 + math.ceil(4 * self._span(system, window) * self.discount_rate)
        return replace(
            sized,
            updates=sized._updates(),
            window=window,
            pieces=min(max(2, pieces), self.most_holds or 1_024) if several else 1,
            polyak_rate=self.polyak_rate or self._polyak_rate(system, window),
            width=self.width or 48,
            correlation_time=self._correlation_time(self._response_time(system)),
        )

    def replay(self) -> WindowReplay:
        return WindowReplay(
            self.replay_capacity,
            float(self.window),
            holds=(self.least_holds, self.most_holds) if self.most_holds else None,
            pieces=self.pieces,
            sampler=self._sampler(),
        )

    def model(self, system: System, own: Networks) -> DecoupledModel:
        return (DecoupledModel if self.fixed_temperature else CentredModel)(
            self.normalizer(system),
            system.actions,
            system.scales,
            self._bodies(own, system, self._span(system, float(self.window))),
            temperature=Temperature(self.fixed_temperature),
            behaviour=self._behaviour(system),
        )

    def loss(self, model: Model, system: System) -> MartingaleLoss:
        hold = system.scales.mean_duration
        return MartingaleLoss(
            model.value_network,
            model.rate_network,
            model.actor_network,
            discount_rate=self.discount_rate,
            temperature=self.fixed_temperature,
            every_q=self.every_q,
            terminal_weight=self.terminal_weight,
            actor_share=self.actor_share,
            side_share=self.side_share,
            reward_scale=system.scales.reward_spread,
            time_scale=math.sqrt(hold * self._span(system, float(self.window))),
        )

    def _usual_window(self, system: System) -> float:
        """The later q take exploration out of the target, so a longer window biases nothing."""
        return 2 * self._response_time(system)

    def _span(self, system: System, window: float) -> float:
        """About how long a window lasts."""
        holds = (self.least_holds + self.most_holds) / 2 if self.most_holds else 1
        return window + holds * system.scales.mean_duration

    def _polyak_rate(self, system: System, window: float) -> float:
        """V moves by a window's span at each step of its target, so short ones take more steps."""
        return min(
            1.0, BRISK_POLYAK_RATE * self._response_time(system) / self._span(system, window)
        )
