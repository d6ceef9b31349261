"""What every algorithm provides: settings, networks, a loss and a way to explore."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Literal, Self, get_args

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import RandomSampler, ReplayBuffer
from torchrl.data.replay_buffers import Sampler
from torchrl.objectives import LossModule

from hamflow.actions import ActionSet, Box
from hamflow.data import DurationSampler, PackedStorage, Scales, WindowReplay
from hamflow.envs.runaway import Runaway
from hamflow.envs.timed import MOST_LANES, TimedEnv
from hamflow.errors import SettingError, require_count, require_known, require_positive
from hamflow.layouts import Layout
from hamflow.modules.behaviour import Behaviour
from hamflow.modules.layers import Body, Shared
from hamflow.modules.model import Model
from hamflow.modules.observations import Normalizer, TimeFeatures, TimeForm
from hamflow.modules.own import Networks
from hamflow.modules.temperature import Temperature

MOST_REPLAY_BYTES = 2**35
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


@dataclass(frozen=True)
class System:
    """All that an algorithm may know of a problem before it trains."""

    layout: Layout
    actions: ActionSet
    scales: Scales
    episode_decisions: int
    """How many decisions a whole episode takes, on average."""
    runaway: Runaway | None
    """Where training restarts a lane of an unstable system."""
    most_lanes: int | None
    """Where every lane has a cost of its own, the most that are stepped together by default."""
    logged: bool = False
    """Whether the agent began on a log, and so has a model of its behaviour."""
    extrapolates: bool = False
    """Whether holds have midpoints and no event ends them, as Richardson's estimate needs."""
    has_events: bool = False
    """Whether it sets its own durations, and they vary as the waits between random events do."""
    counts: tuple[int, ...] = ()
    """The entries of an observation that take several whole numbers and nothing between."""
    has_equations: bool = False
    """Whether it is given as an SDE."""
    is_fleeting: bool = False
    """Whether most of an observation has little to do with the one before."""

    @property
    def observation_size(self) -> int:
        return self.layout.size

    def row_bytes(self, midpoints: bool) -> int:
        """The memory that one transition takes in replay."""
        action_size = self.actions.size if isinstance(self.actions, Box) else 1
        return 4 * ((2 + midpoints) * self.observation_size + action_size + 9)


@dataclass(frozen=True, kw_only=True)
class Settings(ABC):
    """An algorithm and its settings. Those left at 0 follow from the problem and the budget."""

    discount_rate: float
    """β, per unit of time. Built-in tasks bring their own."""
    decisions: int = 0
    """The budget: transitions collected over all lanes, rounded up to a whole round."""
    updates: int = 0
    """Gradient steps over the whole run."""
    update_ramp: float = 0.0
    """0 spreads the updates evenly over the decisions. At 1 their pace grows in proportion to the
    data, so that a run spends little time on the few transitions that it starts with."""
    decisions_per_update: float = 384.0
    """Sets the number of updates, unless that is given."""
    seed: int = 0
    """The same seed and settings give the same run on the same machine."""
    lanes: int = 0
    """Copies of the environment that are stepped together."""
    collectors: int = 0
    """If not 0, this many Ray workers share the lanes. That pays for a slow simulator."""
    batch_size: int = 1_024
    """Transitions in each update."""
    learning_rate: float = 1e-2
    """Adam's peak rate."""
    weight_decay: float = 0.0
    """How much weight matrices shrink at each update, as a share of the learning rate."""
    polyak_rate: float = 0.0
    """How far each update moves a target network towards the trained one."""
    decay: bool = True
    """Whether the learning rate and the Polyak rate follow their schedules, or stay level."""
    warmup: int = 0
    """Uniform decisions taken before the first update. They are as correlated as exploration."""
    shortest_episode: float = 0.0
    """In time units. If not 0, training truncates the episodes of all lanes but the first, at 1 to
    16 times this. That pays where a fall wastes the rest of an episode."""
    normalize: bool = True
    """Whether to centre and scale observations."""
    time_features: TimeForm | Literal["auto"] = "left"
    """With a horizon T, how the networks see the time t: as the discounted time left, as the cosine
    and sine of 2πt/T, or both."""
    duration_sampling: bool = True
    """Whether replay is sampled in proportion to duration, or uniformly."""
    response_time: float = 0.0
    """How long an action takes to show, in time units. By default 5% of the lookahead."""
    window: float | Literal["auto"] = 0.0
    """In time units. A shorter hold is joined to those after it, for a multi-step target. That
    finds a good policy sooner, but V and q then take on some of the exploration. "auto" makes
    windows last about the response time, where they apply: not with `richardson`."""
    richardson: bool | None = True
    """Correct V and q towards continuous time, wherever a hold has a midpoint."""
    replay_capacity: int = 0
    """Transitions kept."""
    width: int = 0
    """Units in each hidden layer."""
    depth: int = 3
    """Hidden layers."""
    parts: int = 1
    """If above 1, there is one action for each of this many like parts, the observation is in
    groups with an entry for each, and all share one network. `trading` brings its own."""
    compile: bool | None = None
    """Whether to compile the update to machine code. By default, when the run is long enough."""
    precision: Literal["float32", "mixed", "bfloat16"] = "mixed"
    """Which large products use bfloat16, where the processor has it: none, backward, or all."""
    threads: int = 1
    """Processor threads. Results depend on their number in the last digits."""
    reach: float = 2.0
    """From a log, how far the policy may go from the median logged action in a state, in multiples
    of the range that held 95% of them. 0 imitates the log."""
    evaluations: int = 0
    """Rows in progress.csv. By default 20, or fewer where they would take long beside training."""
    evaluation_episodes: int = 20
    """Episodes behind the last row. Earlier rows take a quarter as many."""
    checkpoint_seconds: float = 60.0
    """The longest wall time between checkpoints of a run with a folder. 0 writes none."""
    gradient_noise: bool = False
    """Add the noise-to-signal ratio of V's gradient to progress.csv. It does not change the run."""
    allow_unstable: bool = False
    """Accept an effective flow step above the mean duration."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type in (bool, bool | None) and value not in (True, False, field.default):
                raise SettingError(f"{field.name} is {value!r}. Pass True or False.")
        require_positive("discount_rate", self.discount_rate, or_zero=True)
        # Zero is allowed where it is the default, and then stands for "from the problem".
        may_be_zero = {field.name for field in fields(self) if field.default == 0}
        for name in ("learning_rate", "decisions_per_update"):
            require_positive(name, getattr(self, name), or_zero=name in may_be_zero)
        for name in (
            "weight_decay",
            "response_time",
            "update_ramp",
            "reach",
            "checkpoint_seconds",
            "shortest_episode",
        ):
            require_positive(name, getattr(self, name), or_zero=True)
        require_positive_or_auto("window", self.window)
        require_known("precision", self.precision, ("float32", "mixed", "bfloat16"))
        require_known("time_features", self.time_features, (*get_args(TimeForm), "auto"))
        require_share("polyak_rate", self.polyak_rate)
        for name in ("decisions", "updates", "seed", "replay_capacity", "warmup"):
            require_count(name, getattr(self, name), least=0)
        if self.decisions and self.warmup >= self.decisions:
            raise SettingError(
                f"warmup is {self.warmup:,}. Pass more decisions than that, or a smaller warmup."
            )
        require_count("lanes", self.lanes, least=0, most=MOST_LANES)
        require_count("collectors", self.collectors, least=0, most=4_096)
        if self.collectors and self.lanes % self.collectors:
            raise SettingError(
                f"{self.collectors} collectors cannot share {self.lanes} lanes evenly. Pass a"
                " multiple of collectors as lanes, or leave lanes out."
            )
        require_count("width", self.width, least=0, most=8_192)
        require_count("evaluations", self.evaluations, least=0, most=10_000)
        require_count("parts", self.parts)
        require_count("threads", self.threads, most=1_024)
        for name, most in {"depth": 32, "batch_size": 10**6, "evaluation_episodes": 10**6}.items():
            require_count(name, getattr(self, name), least=int(name not in may_be_zero), most=most)

    @property
    def decisions_per_round(self) -> int:
        """The `frames_per_batch` of the collector."""
        return self.lanes * 16

    @property
    def total_decisions(self) -> int:
        """The `total_frames` of the collector."""
        return -(-self.decisions // self.decisions_per_round) * self.decisions_per_round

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
    def fixed_temperature(self) -> float:
        """α where it is chosen, and 0 where it is tuned or the policy is deterministic."""
        return 0.0

    @abstractmethod
    def resolve(self, system: System) -> Self:
        """These settings with nothing left to follow from the problem, checked against it."""

    @abstractmethod
    def model(self, system: System, own: Networks) -> Model:
        """New networks, made of the user's `own` layers where there are any."""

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

    def updates_due(self, decisions: int, total: int) -> int:
        """How many updates are taken once `decisions` of `total` have been collected."""
        share = max(0, decisions - self.warmup) / (total - self.warmup)
        return int(self.updates * share ** (1 + self.update_ramp))

    def schedule(self, update: int) -> tuple[float, float]:
        """The learning rate and the Polyak rate after `update` steps."""
        if not self.decay:
            return self.learning_rate, self.polyak_rate
        share = (update + 1) / (self.updates + 1)
        factor = min(max(share / 0.02, (update + 1) / 2_000), 1 - share)
        # A fast flow finds a policy soon, and a slow one refines it.
        slowing = max(1 / 3, min(1.0, 12_000 / (update + 1)))
        return self.learning_rate * factor, self.polyak_rate * slowing

    def delays(self, model: Model) -> dict[Tensor, int]:
        """The parameters that are stepped only once in so many updates."""
        return {}

    def anneal(self, model: Model, share: float) -> None:  # noqa: B027 (most have nothing to move)
        """Move what the model itself schedules to where it is after `share` of the run."""

    def follow(  # noqa: B027 (most keep the scales that they began with)
        self, model: Model, loss: LossModule, batch: TensorDictBase, share: float
    ) -> None:
        """Move the networks' scales towards those of `batch`, after `share` of the updates."""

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
            raise SettingError(f"window is {self.window}, but {obstacle}. Pass window=0.")
        if self.window > 10 * (lookahead := system.scales.lookahead):
            raise SettingError(
                f"window is {self.window}, but rewards matter for only {lookahead:.3g}"
                " ahead. Pass a shorter one, in the clock's time unit and not in steps."
            )
        return self.window

    def _shared(self, system: System, body: Body, *, adds: bool) -> Body:
        """`body` for each of the `parts`."""
        if self.parts == 1:
            return body
        actions, size = system.actions, self._normalizer(system).size
        if not isinstance(actions, Box) or actions.size != self.parts or size % self.parts:
            raise SettingError(
                f"parts is {self.parts}, which needs as many continuous actions and a multiple of"
                " as many observations. Pass parts=1."
            )
        return partial(Shared, body=body, parts=self.parts, adds=adds)

    def _behaviour(self, system: System) -> Behaviour | None:
        if not system.logged:
            return None
        return Behaviour(system.observation_size, system.actions, system.scales, self.reach)

    def _normalizer(self, system: System) -> Normalizer:
        horizon = system.scales.horizon
        form: TimeForm = "left" if self.time_features == "auto" else self.time_features
        time = TimeFeatures(horizon, self.discount_rate, form) if horizon else None
        return Normalizer(system.observation_size, time)

    def _sampler(self) -> Sampler:
        return DurationSampler() if self.duration_sampling else RandomSampler()

    def _sized(self, system: System, usual_decisions: int, most_lanes: int) -> Self:
        """These settings with their budget, their lanes and their replay capacity filled in."""
        decisions, evaluations = self.decisions or usual_decisions, 20
        if system.most_lanes:
            # Each row takes a quarter of the episodes, and all of them a twelfth of the budget.
            affordable = decisions // (3 * self.evaluation_episodes * system.episode_decisions)
            most_lanes, evaluations = system.most_lanes, min(evaluations, max(2, affordable))
        lanes = self._lanes(system, decisions, most_lanes)
        if system.has_equations:
            # A step costs about the same for any number of lanes, and the rows take no more steps
            # than training.
            evaluations = min(evaluations, max(2, decisions // (lanes * system.episode_decisions)))
        return replace(
            self,
            decisions=decisions,
            evaluations=self.evaluations or evaluations,
            lanes=lanes,
            replay_capacity=self._capacity(system, decisions),
        )

    def _updates(self) -> int:
        paced = (self.decisions - self.warmup) / self.decisions_per_update
        return self.updates or math.ceil(paced - 1e-6)

    def _lanes(self, system: System, decisions: int, most: int) -> int:
        """The lanes asked for, or up to `most`, so that replay holds whole episodes of each."""
        rows, episode = self._capacity(system, decisions), system.episode_decisions
        # Fewer lanes of a user's environment would leave most of a step's time to its overheads.
        least = 32 if system.most_lanes else 16
        lanes = self.lanes or max(1, min(most, rows // 1_000, max(rows // (4 * episode), least)))
        if system.scales.horizon:
            lanes = self.lanes or max(1, min(lanes, rows // (4 * episode)))
        if self.collectors:
            lanes = max(1, lanes // self.collectors) * self.collectors
        if system.scales.horizon and rows < lanes * episode:
            raise SettingError(
                f"An episode takes {episode:,} decisions, so {lanes} lane(s) need"
                f" {lanes * episode:,} to reach the horizon. Raise decisions and"
                " replay_capacity to several times that, or use fewer lanes."
            )
        return lanes

    def _row_bytes(self, system: System) -> int:
        return system.row_bytes(bool(self.richardson))

    def _capacity(self, system: System, decisions: int) -> int:
        """The capacity asked for, or else the whole run as far as it fits in half a gigabyte."""
        row_bytes = self._row_bytes(system)
        capacity = min(decisions, self.replay_capacity or 2**29 // row_bytes)
        if capacity * row_bytes > MOST_REPLAY_BYTES:
            raise SettingError(
                f"A replay of {capacity:,} transitions takes over {MOST_REPLAY_BYTES >> 30} GiB."
                f" Pass a replay_capacity of {MOST_REPLAY_BYTES // row_bytes:,} or less."
            )
        return capacity


def require_positive_or_auto(name: str, value: float | str) -> None:
    """Refuse anything but "auto", zero or a positive number."""
    if value != "auto" and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise SettingError(f'{name} is {value!r}. Pass zero, a positive number or "auto".')


def require_share(name: str, value: float) -> None:
    """Refuse anything but a number from 0 to 1."""
    require_positive(name, value, or_zero=True)
    if value > 1:
        raise SettingError(f"{name} is {value}, but it is a share. Pass a number from 0 to 1.")
