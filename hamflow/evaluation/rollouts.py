"""Whole episodes of any way of acting, on starts and noise that follow from a seed alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hamflow import clocks, keys
from hamflow.actions import Box
from hamflow.data.trajectories import Trajectories
from hamflow.envs import TimedEnv
from hamflow.plumbing import seeds

Act = Callable[[Tensor, np.ndarray], Tensor]
"""From the observations of all lanes, and which of them still count, to the actions of all."""
Actor = Callable[[range], Act]
"""Gives the `Act` for the episodes with these numbers, which run side by side."""

TRACED = 32
"""The first episodes, of which states and actions are kept."""


@dataclass(frozen=True)
class Episodes:
    """Every array has one row for each episode. Returns are in reward × time."""

    integrated: np.ndarray
    discounted: np.ndarray
    reward_sum: np.ndarray
    decisions: np.ndarray
    steps: np.ndarray
    """What it took to run. A lane is stepped until the last one of its batch has ended."""
    last_observation: np.ndarray
    tail: np.ndarray
    """The discount on whatever would follow a truncated episode, and 0 after a true end."""
    time: np.ndarray
    """How long it lasted, in time units."""
    cost: np.ndarray
    """The integral of the cost rate, or NaN where the environment reports none."""

    def __len__(self) -> int:
        return len(self.integrated)

    def first(self, count: int) -> "Episodes":
        return Episodes(*(column[:count] for column in vars(self).values()))

    @staticmethod
    def joined(parts: "Iterable[Episodes]") -> "Episodes":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Episodes(*map(np.concatenate, columns))


class Visit(NamedTuple):
    """One decision in some episodes. It stands for the time until their next `Visit`."""

    episode: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    time: np.ndarray
    discounted_time: np.ndarray


@torch.no_grad()
def roll_out(
    actor: Actor,
    env: TimedEnv,
    episodes: int,
    seed: int,
    discount_rate: float,
    *,
    clock: clocks.Clock | None = None,
    in_turn: bool = False,
    starts: np.ndarray | None = None,
    longest: int | None = None,
    visits: list[Visit] | None = None,
    trajectories: Trajectories | None = None,
) -> Episodes:
    """Run `episodes` on copies of `env`.

    With `in_turn`, only one episode counts at a time, and its batch is run again for the next.
    `starts` gives each episode a seed for its start, so that several can share one. Episodes are
    cut after `longest` decisions. `visits` gains a sample of the decisions, each episode's first
    before its others. `trajectories` is given all of them.
    """
    parts = []
    for numbers, stream in _batches(env, episodes, seed):
        for counted in np.eye(len(numbers), dtype=bool) if in_turn else [None]:
            with closing(env.spawn(len(numbers), stream, clock)) as lanes:
                observation = lanes.reset().get(keys.OBSERVATION)
                if starts is not None:
                    observation = _started_from(lanes, starts[numbers])
                running = np.ones(len(numbers), bool) if counted is None else counted.copy()
                tally = _Tally(numbers, running, observation, discount_rate, visits)
                tally.adds_amounts = env.simulator.pays_amounts
                _run(actor(numbers), lanes, observation, tally, stream, longest, trajectories)
            parts.append(Episodes(*tally.columns(slice(None) if counted is None else counted)))
    return Episodes.joined(parts)


def _batches(env: TimedEnv, episodes: int, seed: int) -> Iterator[tuple[range, int]]:
    most = env.simulator.most_lanes or episodes
    for first in range(0, episodes, most):
        stream = seeds.stream(seed, f"evaluation {first}" if first else "evaluation")
        yield range(first, min(first + most, episodes)), stream


def _started_from(lanes: TimedEnv, starts: np.ndarray) -> Tensor:
    for start, mask in zip(starts.tolist(), torch.eye(lanes.lanes, dtype=torch.bool), strict=True):
        lanes.generator.manual_seed(start)
        observation = lanes.simulator.restart(mask)
    return observation.to(torch.float32, copy=True)


def _run(
    act: Act,
    lanes: TimedEnv,
    observation: Tensor,
    tally: "_Tally",
    stream: int,
    longest: int | None,
    trajectories: Trajectories | None,
) -> None:
    streams = np.random.default_rng(stream)
    while True:
        action = act(observation, tally.running)
        # How many numbers a restart or a jump draws depends on the policy. With a new seed at
        # every step, that cannot shift the holds and the noise that follow.
        lanes.generator.manual_seed(int(streams.integers(2**32)))
        after = lanes.advance(action)
        if trajectories is not None:
            seen, taken = lanes.simulator.as_seen(observation, _within_bounds(action, lanes))
            trajectories.add(tally.numbers, tally.running, seen, taken, after)
        tally.add(observation, action, after)
        observation = after[keys.OBSERVATION]
        if not tally.running.any() or tally.steps == longest:
            return
        if (done := after[keys.DONE]).any():
            observation = torch.where(
                done, lanes.simulator.restart(done[:, 0]).float(), observation
            )


def _within_bounds(action: Tensor, lanes: TimedEnv) -> Tensor:
    """A controller may ask for more, but this is what the system gets."""
    if not isinstance(box := lanes.actions, Box):
        return action
    return torch.from_numpy(action.numpy().clip(*np.array([box.low, box.high], np.float32)))


class _Tally:
    """The running totals of one batch. NumPy adds up a few lanes in a third of torch's time."""

    adds_amounts = False

    def __init__(
        self,
        numbers: range,
        running: np.ndarray,
        observation: Tensor,
        discount_rate: float,
        visits: list[Visit] | None,
    ) -> None:
        self.numbers, self.running, self.steps, self._rate = numbers, running, 0, discount_rate
        self._integrated, self._discounted, self._sum, self._tail = np.zeros((4, len(numbers)))
        self._discount, self._decisions = np.ones(len(numbers)), np.zeros(len(numbers), np.int64)
        self._time, self._cost = np.zeros((2, len(numbers)))
        self._has_cost = False
        self._last = np.zeros(observation.shape, np.float32)
        self._traced = np.array(numbers[: max(0, TRACED - numbers.start)])
        self._visits, self._next_visit = visits if len(self._traced) else None, 0

    def add(self, observation: Tensor, action: Tensor, after: dict[str, Tensor]) -> None:
        duration, reward, lump, rate = (
            np.where(self.running, after[key].numpy()[:, 0], np.float64(0))
            for key in (keys.DURATION, keys.REWARD, keys.LUMP, keys.REWARD_RATE)
        )
        decay = np.maximum(self._rate * duration, 1e-300)
        mean_discount = self._discount * -np.expm1(-decay) / decay
        self._discount *= np.exp(-decay)
        self._integrated += reward
        self._discounted += mean_discount * (reward - lump) + self._discount * lump
        self._sum += reward - lump if self.adds_amounts else rate
        self._decisions += self.running
        self._time += duration
        if keys.COST in after:
            self._has_cost = True
            self._cost += np.where(self.running, after[keys.COST].numpy()[:, 0], 0)
        if self._visits is not None:
            self._visit(self._visits, observation, action, duration, mean_discount)
        self.steps += 1
        if (ended := self.running & after[keys.DONE].numpy()[:, 0]).any():
            self._last[ended] = after[keys.OBSERVATION].numpy()[ended]
            self._tail[ended] = (self._discount * ~after[keys.TERMINATED].numpy()[:, 0])[ended]
            self.running = self.running & ~ended

    def columns(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """These `rows` of the fields of `Episodes`."""
        named = {
            "integrated": self._integrated,
            "discounted": self._discounted,
            "reward_sum": self._sum,
            "decisions": self._decisions,
            "steps": np.full(len(self._sum), self.steps),
            "last_observation": self._last,
            "tail": self._tail,
            "time": self._time,
            "cost": self._cost if self._has_cost else np.full_like(self._cost, np.nan),
        }
        return [named[field.name][rows] for field in fields(Episodes)]

    def _visit(
        self,
        visits: list[Visit],
        observation: Tensor,
        action: Tensor,
        duration: np.ndarray,
        mean_discount: np.ndarray,
    ) -> None:
        count = len(self._traced)
        if self.steps == self._next_visit:
            # Ever further apart, since the discount leaves most weight on an episode's beginning.
            self._next_visit += 1 + self.steps // 8
            seen, done = (each[:count].numpy().copy() for each in (observation, action))
            visits.append(Visit(self._traced, seen, done, *np.zeros((2, count))))
        visits[-1].time[:] += duration[:count]
        visits[-1].discounted_time[:] += (duration * mean_discount)[:count]
