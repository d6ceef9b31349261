"""A short run of uniform actions, from which a problem's scales are read."""

import math
from collections.abc import Callable

import torch
from tensordict import TensorDictBase

from hamflow import keys, seeds
from hamflow.envs import TimedEnv
from hamflow.envs.runaway import Runaway

LANES = 64
LEAST_STEPS, MOST_STEPS = 32, 1_024
EARLY_SHARE = 0.25
"""The share of 1/β within which an episode counts as just begun."""
RUNAWAY_SHARE = 0.25
"""A system counts as unstable when this share of the lanes runs away."""


def survey(env: TimedEnv, discount_rate: float, seed: int) -> tuple[TensorDictBase, Runaway | None]:
    """Typical transitions and, if the system runs away under uniform actions, where it does."""
    probe = env.spawn(LANES, seeds.stream(seed, "survey"))
    if env.simulator.horizon:
        # Only a whole episode shows the terminal reward.
        return _roll(probe, lambda steps, ended: ended), None
    early_steps = math.ceil(EARLY_SHARE / (discount_rate * env.mean_duration))
    early = _roll(probe, lambda steps, ended: steps >= min(early_steps, MOST_STEPS))
    probe.runaway = Runaway.beyond(*_outcome(early), discount_rate)
    whole = _roll(probe, lambda steps, ended: steps >= (LEAST_STEPS if ended else MOST_STEPS))
    lost = probe.runaway(*_outcome(whole)).squeeze(-1)
    if lost.sum() < RUNAWAY_SHARE * LANES:
        return whole[~lost], None
    return early, probe.runaway


def _roll(env: TimedEnv, enough: Callable[[int, bool], bool]) -> TensorDictBase:
    """Step until `enough`, given the count of steps and whether every lane has ended an episode."""
    state = env.reset()
    steps: list[TensorDictBase] = []
    ended = torch.zeros(env.lanes, 1, dtype=torch.bool)
    while not enough(len(steps), bool(ended.all())):
        state.set(keys.ACTION, env.actions.random(env.lanes, env.generator))
        step, state = env.step_and_maybe_reset(state)
        ended |= step.get(("next", keys.DONE))
        steps.append(step.select(keys.OBSERVATION, "next"))
    return torch.cat(steps)


def _outcome(transitions: TensorDictBase) -> tuple[torch.Tensor, torch.Tensor]:
    after = transitions.get("next")
    return after.get(keys.OBSERVATION), after.get(keys.REWARD_RATE)
