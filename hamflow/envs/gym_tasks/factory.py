"""From a task's name and options to its environment."""

import math
from typing import Any

from torch import Generator

from hamflow import clocks
from hamflow.envs.gym_tasks.pendulum import PendulumSimulator
from hamflow.envs.gym_tasks.table import GYM_TASKS, TRAINING, GymTask
from hamflow.envs.physics import diffusion_deviation
from hamflow.envs.simulator import Simulator
from hamflow.envs.timed import Origin, TimedEnv
from hamflow.errors import SettingError, require_known, require_positive

OPTIONS = ("step", "noise", "noise_kind", "physics_step")
NOISE_KINDS = ("diffusion", "paper")
MOST_STEPS = 10**12
"""The most physics steps in an episode. Rounding blurs the times of many more."""


def make(
    name: str,
    clock: clocks.Clock | None,
    episode_duration: float | None,
    lanes: int,
    seed: int,
    options: dict[str, Any],
) -> TimedEnv:
    """One of `GYM_TASKS`, with the arguments of `hamflow.make`."""
    for option in options:
        require_known(f"option of {name}", option, [*OPTIONS, "clock", "episode_duration", "lanes"])
    task = GYM_TASKS[name]
    horizon = _number("episode_duration", episode_duration, task.horizon)
    noise = _number("noise", options.get("noise"), 0.0, or_zero=True)
    noise_kind = options.get("noise_kind", "diffusion")
    require_known("noise_kind", noise_kind, NOISE_KINDS)
    step = _number("step", options.get("step"), task.usual_step if clock is None else _mean(clock))
    clock = clocks.Regular(step) if clock is None else clock

    is_pendulum = name == "Pendulum-v1"
    fitted = task.physics_step if is_pendulum else _fitted_physics_step(task, step, clock)
    physics_step = _number("physics_step", options.get("physics_step"), fitted)
    if horizon / min(step, physics_step) > MOST_STEPS:
        raise SettingError(
            f"An episode of {horizon:.3g} s takes over {MOST_STEPS:.0e} steps of"
            f" {min(step, physics_step):.3g} s. Pass a longer step or a shorter episode_duration."
        )

    simulator: Simulator
    if is_pendulum:
        simulator = PendulumSimulator(step, physics_step, horizon, noise)
    else:
        from hamflow.envs.gym_tasks.robot import RobotSimulator
        from hamflow.envs.gym_tasks.rules import RULES

        deviation = noise
        if noise_kind == "diffusion":
            deviation = diffusion_deviation(noise, physics_step / task.physics_step)
        simulator = RobotSimulator(RULES[name], step, physics_step, horizon, deviation)

    # Nothing is left to follow from the clock, so the recipe gives this system on any clock.
    recipe = {
        "step": step,
        "physics_step": physics_step,
        "noise": noise,
        "noise_kind": noise_kind,
        "episode_duration": horizon,
    }
    defaults = dict(TRAINING[name])
    defaults["decisions"] = round(defaults.pop("simulated_time") / _mean(clock))
    defaults["warmup"] = round(defaults.pop("random_time", 0) / _mean(clock))
    paced = defaults["decisions"] - defaults["warmup"]
    defaults["decisions_per_update"] = paced / defaults.pop("updates")
    origin = Origin(name, recipe, defaults, preset=None if is_pendulum else "robot")
    return TimedEnv(simulator, clock, lanes, seed, origin)


def _number(name: str, given: Any, default: float, *, or_zero: bool = False) -> float:
    if given is None:
        return default
    require_positive(name, given, or_zero=or_zero)
    return float(given)


def _mean(clock: clocks.Clock) -> float:
    if isinstance(clock, clocks.Regular):
        return float(clock.duration)
    # Without the rounding of the sum, so that a function that gives one duration has that mean.
    return float(f"{clocks.mean_duration(clock):.12g}")


def _fitted_physics_step(task: GymTask, step: float, clock: clocks.Clock) -> float:
    """The longest step, up to the task's own, that divides the shortest hold that matters."""
    if isinstance(clock, clocks.Uniform):
        shortest = float(clock.shortest)
    else:
        shortest = clocks.draw(clock, 16_384, Generator().manual_seed(0)).min().item()
    # Holds far below the mean are rounded up, or they would slow all the others down.
    hold = min(step, max(shortest, _mean(clock) / 10))
    return min(task.physics_step, hold / max(1, math.ceil(hold / task.physics_step - 1e-9)))
