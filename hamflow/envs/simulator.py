"""What a system must offer to become a hamflow environment."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from hamflow.actions import ActionSet
from hamflow.layouts import Layout
from hamflow.plumbing.resumable import Resumable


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
    cost: Tensor | None = None


class Simulator(Resumable, ABC):
    """Lanes of one system, which know nothing of TorchRL or of the clock."""

    observation_size: int
    actions: ActionSet
    regular_duration: float
    """The hold of this system's regular clock, in time units."""
    episode_duration: float
    """How long an episode lasts at most, in time units."""
    horizon: float | None = None
    """When the problem ends for certain, if it does."""
    common_end: float | None = None
    """Without a horizon, when its episodes were all seen to terminate, if they did."""
    layout: Layout | None = None
    """The form in which the user has an observation, unless that is a vector."""
    most_lanes: int | None = None
    """Where every lane has a cost of its own, the most that are stepped together by default."""
    device = torch.device("cpu")
    """Where it takes its actions."""
    keeps_time = False
    """Whether it chooses how long each hold lasts, whatever the clock asks."""
    is_single = False
    """Whether it exists only once, as a rig does. Then it has one lane, one batch at a time may use
    it, and its `regular_duration` and `episode_duration` are guesses, since it is not tried."""
    has_equations = False
    """Whether it is given as an SDE, so that many lanes cost about as much as one."""
    shows_cost = False
    """Whether its transitions keep `keys.COST`."""
    pays_amounts = False
    """Whether its own rewards are amounts, which `reward_sum` then adds up in place of rates."""
    has_impacts = False
    """Whether its paths have kinks, as at contacts, across which nothing can be extrapolated."""
    reward_spread = 0.0
    """How much the reward rate varies, where that is known and random actions would not show it."""
    is_resumable = True
    """Whether its `snapshot` is all of its state."""

    @abstractmethod
    def allocate(self, lanes: int, generator: Generator) -> None:
        """Make new state for `lanes` lanes, whose randomness all comes from `generator`.

        It is called on a shallow copy, so it must replace whatever the other methods write to.
        """

    @abstractmethod
    def restart(self, mask: Tensor) -> Tensor:
        """Begin an episode in the lanes of `mask`, and return the observations of all lanes."""

    @abstractmethod
    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        """Hold each lane's action for as near to its float64 `duration` as the system allows."""

    def as_seen(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The last hold's first observation and its action, as the user's own system had them.

        It is given what the policy saw and chose, right after `hold` and before any restart.
        """
        return observation, action

    def move(self, device: torch.device) -> None:
        """Step the allocated lanes on `device`, if this kind of system can."""

    def close(self) -> None:
        """Release what the lanes hold."""
