"""Paths of an SDE that gradients pass through, each beside its mirror image."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from hamflow import clocks, keys
from hamflow.envs.known import equations_of
from hamflow.envs.runaway import Runaway
from hamflow.envs.timed import TimedEnv
from hamflow.formulas import rates

type Function = Callable[[Tensor], Tensor]


class Stretch(NamedTuple):
    """Lists have an entry for each decision, with a row for each lane."""

    returns: Tensor
    """Discounted, and closed by a value where the stretch ends before the episode does."""
    observations: list[Tensor]
    actions: list[Tensor]
    discounts: list[Tensor]
    """From the start to each decision, and 0 once the episode has ended."""
    ends: Tensor
    """The places of the lanes whose episodes go on."""


class Paths:
    """A place is a row of the state and, after it, the elapsed time. Only a horizon or `runaway`
    ends a path, because a policy will be used for longer than its training episodes last."""

    def __init__(self, env: TimedEnv, discount_rate: float, runaway: Runaway | None) -> None:
        self._env, self._discount_rate, self._runaway = env, discount_rate, runaway

    def starts(self, count: int, generator: Generator) -> Tensor:
        """Places at which episodes begin."""
        states = equations_of(self._env).problem.initial_state(count, generator)
        return torch.nn.functional.pad(states.double(), (0, 1))

    def follow(
        self, policy: Function, value: Function, places: Tensor, decisions: int, seed: int
    ) -> Stretch:
        """Two lanes from each of `places`, on one clock and with opposite noise."""
        env = self._env.spawn(2 * len(places), seed, self._twice)
        system, env.runaway = equations_of(env), self._runaway
        system.is_mirrored, system.episode_duration = True, system.horizon or math.inf
        places, beta = places.repeat(2, 1), self._discount_rate
        seen = system.place(places[:, :-1], places[:, -1]).float()
        discount, total = torch.ones(len(seen)), torch.zeros(len(seen), dtype=torch.float64)
        observations, actions, discounts = (list[Tensor]() for _ in range(3))
        while len(actions) < decisions and discount.any():
            observations.append(seen)
            discounts.append(discount)
            actions.append(action := policy(seen))
            after = env.advance(action)
            names = keys.REWARD, keys.LUMP, keys.DURATION, keys.TERMINATED
            reward, lump, duration, ended = (after[name][:, 0] for name in names)
            earned = discount * rates.discounted_reward(reward - lump, duration, beta)
            discount = discount * rates.discount(duration, beta)
            total, seen = total + earned + discount * lump, after[keys.OBSERVATION]
            if ended.any():
                # Equations need not hold beyond an end.
                discount, seen = discount * ~ended, system.restart(ended).float()
        ends = places_of(env)[discount > 0]
        return Stretch(total + discount * value(seen), observations, actions, discounts, ends)

    def _twice(self, count: int, generator: Generator) -> Tensor:
        return clocks.draw(self._env.clock, count // 2, generator).repeat(2)


def places_of(env: TimedEnv) -> Tensor:
    """Where the lanes of an SDE are."""
    system = equations_of(env)
    return torch.cat([system.state.detach().double(), system.elapsed[:, None]], 1)
