"""What every hamflow environment shares: lanes, a clock, and the keys of a timed transition."""

import copy
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Generator, Tensor
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from hamflow import clocks, keys
from hamflow.actions import ActionSet, Box
from hamflow.errors import require_count

MOST_LANES = 1_000_000


class Hold(NamedTuple):
    """What holding one action did to each lane. Fields mean what `hamflow.keys` says.

    Observations are `[lanes, size]` and the rest `[lanes]`.
    """

    observation: Tensor
    duration: Tensor
    reward: Tensor
    lump: Tensor
    reward_rate: Tensor
    midpoint: Tensor
    midpoint_duration: Tensor
    midpoint_reward: Tensor
    terminated: Tensor
    truncated: Tensor


@dataclass(frozen=True)
class Origin:
    """How `hamflow.make` built an environment, and the settings that the task brings."""

    name: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)


class TimedEnv(EnvBase):
    """A batch of lanes, each holding its action for a duration of its own.

    A subclass keeps the state of its lanes, and implements `_allocate`, `_restart` and `_hold`.
    All its randomness comes from `self.generator`.
    """

    def __init__(
        self,
        observation_size: int,
        actions: ActionSet,
        clock: clocks.Clock,
        regular_clock: clocks.Regular,
        lanes: int,
        seed: int,
    ) -> None:
        self.observation_size = observation_size
        self.actions = actions
        self.regular_clock = regular_clock
        self.origin = Origin()
        self._open(clock, lanes, seed)

    @property
    def lanes(self) -> int:
        return self.batch_size[0]

    def spawn(self, lanes: int, seed: int, clock: clocks.Clock | None = None) -> Self:
        """The same system with lanes and a random stream of its own. This one is not touched."""
        twin = copy.copy(self)
        twin._open(self.clock if clock is None else clock, lanes, seed)
        return twin

    @abstractmethod
    def _allocate(self) -> None:
        """Make new storage for the state of `self.lanes` lanes."""

    @abstractmethod
    def _restart(self, mask: Tensor) -> Tensor:
        """Begin an episode in the lanes of `mask`, and return the observations of all lanes."""

    @abstractmethod
    def _hold(self, action: Tensor, duration: Tensor) -> Hold:
        """Hold each lane's action for as near to its float64 `duration` as the system allows."""

    def _open(self, clock: clocks.Clock, lanes: int, seed: int) -> None:
        require_count("lanes", lanes, most=MOST_LANES)
        require_count("seed", seed, least=0)
        self.__dict__.update(_input_spec=None, _output_spec=None, _cache={})
        self.__dict__.pop("_batch_size", None)
        EnvBase.__init__(self, batch_size=[lanes])
        self.mean_duration = clocks.mean_duration(clock)
        self.clock = clock
        self.generator = Generator().manual_seed(seed)
        vector, scalar = (lanes, self.observation_size), (lanes, 1)
        timed = (
            keys.DURATION,
            keys.LUMP,
            keys.REWARD_RATE,
            keys.MIDPOINT_DURATION,
            keys.MIDPOINT_REWARD,
        )
        # TorchRL silently drops a key that no spec names.
        self.observation_spec = Composite(
            {key: Unbounded(vector) for key in (keys.OBSERVATION, keys.MIDPOINT)}
            | {key: Unbounded(scalar) for key in timed},
            shape=[lanes],
        )
        self.reward_spec = Unbounded(scalar)
        self.full_done_spec = Composite(
            {
                key: Categorical(2, scalar, dtype=torch.bool)
                for key in (keys.DONE, keys.TERMINATED, keys.TRUNCATED)
            },
            shape=[lanes],
        )
        if isinstance(self.actions, Box):
            shape = (lanes, self.actions.size)
            low, high = torch.tensor([self.actions.low, self.actions.high])
            self.action_spec = Bounded(low.expand(shape), high.expand(shape), shape)
        else:
            self.action_spec = Categorical(self.actions.size, (lanes,))
        self._allocate()

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            self.generator.manual_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        mask = torch.ones(self.lanes, dtype=torch.bool) if mask is None else mask.reshape(-1)
        start = self.observation_spec.zero().update(self.full_done_spec.zero())
        return start.set(keys.OBSERVATION, self._restart(mask).to(torch.float32, copy=True))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        duration = clocks.draw(self.clock, self.lanes, self.generator)
        hold = self._hold(tensordict.get(keys.ACTION).detach(), duration)
        # Copies, because a subclass may go on writing into what it returned.
        entries = {
            key: entry.reshape(self.lanes, -1).to(
                torch.float32 if entry.is_floating_point() else entry.dtype, copy=True
            )
            for key, entry in hold._asdict().items()
        }
        entries[keys.DONE] = entries[keys.TERMINATED] | entries[keys.TRUNCATED]
        return TensorDict(entries, self.batch_size)
