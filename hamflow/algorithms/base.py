"""What every algorithm provides: settings, networks, a loss and a way to explore."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from tensordict.nn import TensorDictModuleBase
from torchrl.objectives import LossModule

from hamflow.actions import ActionSet
from hamflow.data import Scales
from hamflow.envs.runaway import Runaway
from hamflow.envs.timed import MOST_LANES, TimedEnv
from hamflow.errors import SettingError, require_count, require_known, require_positive
from hamflow.modules.model import Model

MOST_REPLAY_BYTES = 2**35
STEPS_PER_ROUND = 16
"""How many decisions each lane takes between one run of updates and the next."""


@dataclass(frozen=True)
class System:
    """All that an algorithm may know of a problem before it trains."""

    observation_size: int
    actions: ActionSet
    scales: Scales
    episode_decisions: int
    """How many decisions a whole episode takes, on average."""
    runaway: Runaway | None
    """Where training restarts a lane of an unstable system."""

    @property
    def row_bytes(self) -> int:
        """The memory that one transition takes in replay."""
        action_size = getattr(self.actions, "low", (0,))
        return 4 * (3 * self.observation_size + len(action_size) + 9)


@dataclass(frozen=True, kw_only=True)
class Settings(ABC):
    """An algorithm and its settings. Those left at 0 follow from the problem and the budget."""

    discount_rate: float
    """β, per unit of time. Built-in tasks bring their own."""
    decisions: int = 0
    """The budget: transitions collected over all lanes, rounded up to a whole round."""
    updates: int = 0
    """Gradient steps, spread evenly over the decisions."""
    seed: int = 0
    """The same seed and settings give the same run on the same machine."""
    lanes: int = 0
    """Copies of the environment that are stepped together."""
    batch_size: int = 1_024
    """Transitions in each update."""
    learning_rate: float = 1e-2
    """Adam's peak rate."""
    polyak_rate: float = 0.0
    """How far each update moves a target network towards the trained one."""
    decay: bool = True
    """Whether the learning rate warms up and decays, or stays level."""
    warmup: int = 0
    """Uniform decisions taken before the first update."""
    reward_scale: float = 0.0
    """How much the reward rate varies. By default, as much as under random actions."""
    normalize: bool = True
    """Whether to centre and scale observations."""
    duration_sampling: bool = True
    """Whether replay is sampled in proportion to duration, or uniformly."""
    replay_capacity: int = 0
    """Transitions kept."""
    width: int = 0
    """Units in each hidden layer."""
    depth: int = 3
    """Hidden layers."""
    compile: bool | None = None
    """Whether to compile the update to machine code. By default, when the run is long enough."""
    precision: Literal["float32", "mixed", "bfloat16"] = "mixed"
    """Which large products use bfloat16, where the processor has it: none, backward, or all."""
    threads: int = 1
    """Processor threads. Results depend on their number in the last digits."""
    evaluations: int = 20
    """Rows in progress.csv."""
    evaluation_episodes: int = 20
    """Episodes behind each row."""
    allow_unstable: bool = False
    """Accept an effective flow step above the mean duration."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type in (bool, bool | None) and value not in (True, False, field.default):
                raise SettingError(f"{field.name} is {value!r}. Pass True or False.")
        require_positive("discount_rate", self.discount_rate, or_zero=True)
        require_positive("learning_rate", self.learning_rate)
        require_positive("reward_scale", self.reward_scale, or_zero=True)
        if self.warmup and self.warmup >= self.decisions:
            raise SettingError(f"warmup is {self.warmup:,}. Pass more decisions than that.")
        require_known("precision", self.precision, ("float32", "mixed", "bfloat16"))
        require_share("polyak_rate", self.polyak_rate)
        for name in ("decisions", "updates", "seed", "replay_capacity", "warmup"):
            require_count(name, getattr(self, name), least=0)
        require_count("lanes", self.lanes, least=0, most=MOST_LANES)
        require_count("width", self.width, least=0, most=8_192)
        require_count("depth", self.depth, most=32)
        require_count("threads", self.threads, most=1_024)
        for name in ("batch_size", "evaluations", "evaluation_episodes"):
            require_count(name, getattr(self, name), most=1_000_000)

    @property
    def decisions_per_round(self) -> int:
        """The `frames_per_batch` of the collector."""
        return self.lanes * STEPS_PER_ROUND

    @property
    def total_decisions(self) -> int:
        """The `total_frames` of the collector."""
        return -(-self.decisions // self.decisions_per_round) * self.decisions_per_round

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        """Named groups of settings for `env`. They override the task's, and the user's them."""
        return {}

    @abstractmethod
    def resolve(self, system: System) -> Self:
        """These settings with nothing left to follow from the problem, checked against it."""

    @abstractmethod
    def model(self, system: System) -> Model:
        """New networks."""

    @abstractmethod
    def loss(self, model: Model, system: System) -> LossModule:
        """The loss that trains `model`."""

    @abstractmethod
    def explorer(self, model: Model) -> TensorDictModuleBase:
        """The policy that collects data."""

    def schedule(self, update: int) -> tuple[float, float]:
        """The learning rate and the Polyak rate after `update` steps."""
        share = (update + 1) / (self.updates + 1)
        factor = min(share / 0.02, 1 - share) if self.decay else 1.0
        return self.learning_rate * factor, self.polyak_rate

    def _lanes(self, system: System, decisions: int, most: int) -> int:
        """The lanes asked for, or up to `most`, so that replay holds whole episodes of each."""
        rows, episode = self._capacity(system, decisions), system.episode_decisions
        lanes = self.lanes or max(1, min(most, rows // 1_000, max(rows // (4 * episode), 16)))
        if system.scales.horizon:
            lanes = self.lanes or max(1, min(lanes, rows // (4 * episode)))
            if rows < lanes * episode:
                raise SettingError(
                    f"An episode takes {episode:,} decisions, so {lanes} lane(s) need"
                    f" {lanes * episode:,} to reach the horizon. Raise decisions and"
                    " replay_capacity to several times that, or use fewer lanes."
                )
        return lanes

    def _capacity(self, system: System, decisions: int) -> int:
        """The capacity asked for, or else the whole run as far as it fits in half a gigabyte."""
        capacity = min(decisions, self.replay_capacity or 2**29 // system.row_bytes)
        if capacity * system.row_bytes > MOST_REPLAY_BYTES:
            raise SettingError(
                f"A replay of {capacity:,} transitions takes over {MOST_REPLAY_BYTES >> 30} GiB."
                f" Pass a replay_capacity of {MOST_REPLAY_BYTES // system.row_bytes:,} or less."
            )
        return capacity


def require_share(name: str, value: float) -> None:
    """Refuse anything but a number from 0 to 1."""
    require_positive(name, value, or_zero=True)
    if value > 1:
        raise SettingError(f"{name} is {value}, but it is a share. Pass a number from 0 to 1.")
