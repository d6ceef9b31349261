"""Six of Gymnasium's tasks, and current control of a motor.

The motor is `Cont-CC-PMSM-v0` from gym-electric-motor, https://github.com/upb-lea/gym-electric-motor.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np

from suite_tasks.task import Figures, Policy, Task

SEEDS = range(20)
MOTOR_SEEDS = range(1_000, 1_008)
CURRENTS, REFERENCES = slice(5, 7), slice(-2, None)
"""Where the motor's observation has the d and q currents, as shares of the limit."""
CURRENT_LIMIT = 400
"""In amperes. Beyond it the drive trips, which ends the episode."""


class Step(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    reward: float
    terminated: bool


def play(make_env: Callable[[], gymnasium.Env], seeds: range, policy: Policy) -> Iterator[Step]:
    """Every step of one episode for each seed, run side by side."""
    with ExitStack() as stack:
        envs = [stack.enter_context(make_env()) for _ in seeds]
        running = [(env, env.reset(seed=seed)[0]) for env, seed in zip(envs, seeds, strict=True)]
        while running:
            actions = np.asarray(policy(np.stack([observation for _, observation in running])))
            stepping, running = zip(running, actions, strict=True), []
            for (env, before), action in stepping:
                after, reward, terminated, truncated, _ = env.step(action)
                yield Step(before, after, float(reward), bool(terminated))
                if not (terminated or truncated):
                    running.append((env, after))


def mean_return(make_env: Callable[[], gymnasium.Env], seeds: range, policy: Policy) -> Figures:
    return {"score": sum(step.reward for step in play(make_env, seeds, policy)) / len(seeds)}


def motor() -> gymnasium.Env:
    """A synchronous motor that takes d and q voltages at 10 kHz, for a tenth of a second."""
    import gym_electric_motor
    from gym_electric_motor.physical_system_wrappers import DqToAbcActionProcessor

    env = gym_electric_motor.make(
        "Cont-CC-PMSM-v0",
        physical_system_wrappers=(DqToAbcActionProcessor.make("PMSM"),),
        visualization=(),
    )
    return gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.TimeLimit(env, 1_000))


def current_error(seeds: range, policy: Policy) -> Figures:
    """Minus the mean error in amperes over the steps that ran, and the episodes that tripped."""
    steps = list(play(motor, seeds, policy))
    errors = [step.after[CURRENTS] - step.before[REFERENCES] for step in steps]
    return {
        "score": -CURRENT_LIMIT * float(np.abs(errors).mean()),
        "trips": sum(step.terminated for step in steps),
    }


def _registered(name: str, lookahead: int, mark: float, budget: int = Task.budget) -> Task:
    make_env = partial(gymnasium.make, name)
    return Task(
        name,
        make_env,
        discount_rate=1 / lookahead,
        marks={"mark": mark},
        to_beat="mark",
        measure=partial(mean_return, make_env, SEEDS),
        budget=budget,
        sketch=partial(mean_return, make_env, SEEDS[:2]),
    )


TASKS = [
    _registered("LunarLander-v3", lookahead=100, mark=200),
    _registered("LunarLanderContinuous-v3", lookahead=100, mark=200),
    _registered("Acrobot-v1", lookahead=100, mark=-100),
    _registered("MountainCarContinuous-v0", lookahead=200, mark=90),
    _registered("InvertedDoublePendulum-v5", lookahead=50, mark=9_100),
    _registered("BipedalWalker-v3", lookahead=100, mark=250, budget=1_000_000),
    Task(
        "motor",
        motor,
        discount_rate=1 / 20,
        marks={"mark": -2.5, "PI": -1.9},
        to_beat="mark",
        measure=partial(current_error, MOTOR_SEEDS),
        sketch=partial(current_error, MOTOR_SEEDS[:2]),
    ),
]
