"""A short run of uniform actions, from which a problem's scales are read."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.envs import TimedEnv
from hamflow.envs.runaway import Runaway
from hamflow.plumbing import seeds

LANES = 64
LEAST_STEPS, MOST_STEPS = 32, 1_024
LEAST_ROWS = 64
"""With few lanes it goes on until it has this many transitions."""
EARLY_SHARE = 0.25
"""The share of 1/β within which an episode counts as just begun."""
RUNAWAY_LANES = 4
"""A system counts as unstable when this many lanes run away."""


def typical_transitions(
    env: TimedEnv, discount_rate: float, seed: int, budget: int = 0
) -> tuple[TensorDictBase, Runaway | None]:
    """Typical transitions and, if the system runs away under uniform actions, where it does.

    Where every lane has a cost of its own, it takes fewer lanes for a small `budget` of decisions.
    """
    stream, lanes = seeds.stream(seed, "survey"), LANES
    if most := env.simulator.most_lanes:
        steps = min(MOST_STEPS, math.ceil(env.simulator.episode_duration / env.mean_duration))
        lanes = min(lanes, most, max(2 * RUNAWAY_LANES, budget // (10 * steps)))
    if horizon := env.simulator.horizon:
        # Only a whole episode shows the terminal reward, so long ones get fewer lanes.
        lanes = min(lanes, max(4, int(LANES * MOST_STEPS * env.mean_duration / horizon)))
        with closing(env.spawn(lanes, stream)) as probe:
            return _roll(probe, lambda _, ended: ended), None
    with closing(env.spawn(lanes, stream)) as probe:
        found = _endless(probe, discount_rate)
    if found is not None:
        return found
    with closing(env.spawn(lanes, stream)) as again:
        return _roll(again, _whole_episodes), None


def _endless(probe: TimedEnv, discount_rate: float) -> tuple[TensorDictBase, Runaway | None] | None:
    """The result for a system without a horizon, or None if it cut lanes that had not run away."""
    early_steps = math.ceil(EARLY_SHARE / (discount_rate * probe.mean_duration))
    early = _roll(probe, lambda steps, ended: steps >= min(early_steps, MOST_STEPS))
    limits = Runaway.beyond(*_outcome(early), discount_rate)
    # Running away means getting ever worse, through the limit and on to ten times as far. A fixed
    # penalty for leaving some zone either jumps the way between or stops on it.
    mean = _outcome(early)[1].mean().item()
    probe.runaway = replace(limits, reward_rate=mean + 10 * (limits.reward_rate - mean))
    whole = _roll(probe, _whole_episodes)
    lost = probe.runaway(*_outcome(whole)).squeeze(-1)
    on_the_way = limits(*_outcome(whole)).sum() - lost.sum()
    if lost.sum() >= RUNAWAY_LANES and on_the_way >= lost.sum():
        return early, limits
    return None if lost.any() else (whole, None)


def _whole_episodes(steps: int, ended: bool) -> bool:
    return steps >= (LEAST_STEPS if ended else MOST_STEPS)


def _roll(env: TimedEnv, enough: Callable[[int, bool], bool]) -> TensorDictBase:
    """Step until `enough`, given the count of steps and whether every lane has ended an episode."""
    state = env.reset()
    steps: list[TensorDictBase] = []
    ended = torch.zeros(env.lanes, 1, dtype=torch.bool)
    while len(steps) * env.lanes < LEAST_ROWS or not enough(len(steps), bool(ended.all())):
        state.set(keys.ACTION, env.actions.random(env.lanes, env.generator))
        step, state = env.step_and_maybe_reset(state)
        ended |= step.get(("next", keys.DONE))
        steps.append(step.select(keys.OBSERVATION, keys.ACTION, "next"))
        steps[-1].set(keys.LANE, torch.arange(env.lanes))
    return torch.cat(steps)


def _outcome(transitions: TensorDictBase) -> tuple[torch.Tensor, torch.Tensor]:
    after = transitions.get("next")
    return after.get(keys.OBSERVATION), after.get(keys.REWARD_RATE)
