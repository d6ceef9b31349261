"""From a task's name and options to its environment."""

from functools import partial
from typing import Any

from dm_control import suite

from hamflow import clocks
from hamflow.envs.control_suite.batched import BatchedLanes
from hamflow.envs.control_suite.creatures import CREATURES
from hamflow.envs.control_suite.looped import LoopedLanes
from hamflow.envs.control_suite.original import load
from hamflow.envs.control_suite.simulator import ControlSimulator
from hamflow.envs.control_suite.timing import timing_of
from hamflow.envs.timed import DecisionCap, Origin, TimedEnv
from hamflow.errors import require_known, require_positive

NAMES = tuple(f"{domain}-{task}" for domain, task in suite.ALL_TASKS)
OPTIONS = ("physics_step", "force_noise", "midpoints")


def make(
    name: str,
    clock: clocks.Clock | None,
    episode_duration: float | None,
    lanes: int,
    seed: int,
    options: dict[str, Any],
) -> TimedEnv:
    """One of `NAMES`, with the arguments of `hamflow.make`."""
    for option in options:
        require_known(f"option of {name}", option, [*OPTIONS, "clock", "episode_duration", "lanes"])
    original = load(name)
    timing = timing_of(name, original)
    duration = original.time_limit if episode_duration is None else episode_duration
    recipe = {"physics_step": timing.physics_step, "episode_duration": duration} | options

    arguments: dict[str, Any] = dict(recipe)
    step = arguments.pop("physics_step")
    require_positive("physics_step", step)
    original.physics.model.opt.timestep = step
    kind = partial(BatchedLanes, kind=CREATURES[name]) if name in CREATURES else LoopedLanes
    simulator = ControlSimulator(original, kind, **arguments)

    cap = None
    if timing.decision_cap is not None and duration == original.time_limit:
        cap = DecisionCap(timing.clock, timing.decision_cap)
    origin = Origin(name, recipe, timing.training, cap, preset="robot")
    return TimedEnv(simulator, timing.clock if clock is None else clock, lanes, seed, origin)
