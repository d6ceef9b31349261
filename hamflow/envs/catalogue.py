"""Environments by name, and from a user's own equations."""

import inspect
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import gymnasium
import torch
from torch import Tensor

from hamflow import clocks
from hamflow.actions import ActionSet, Choices, box_between
from hamflow.envs import gym_tasks
from hamflow.envs.sde import SDESimulator
from hamflow.envs.timed import Origin, TimedEnv
from hamflow.errors import SettingError, require_known
from hamflow.problems import TASKS, Jump, Problem, Task
from hamflow.problems.problem import StateSampler

Coefficient = Callable[..., Tensor]


def task_named(name: str, **options: Any) -> Task:
    """The built-in task `name`, with options such as `states` for `lq`."""
    require_known("task with an exact solution", name, TASKS)
    known = inspect.signature(TASKS[name]).parameters
    for option in options:
        require_known(f"option of {name}", option, [*known, "clock", "episode_duration", "lanes"])
    return TASKS[name](**options)


def make(
    name: str,
    *,
    clock: clocks.Clock | None = None,
    episode_duration: float | None = None,
    lanes: int = 64,
    seed: int = 0,
    **options: Any,
) -> TimedEnv:
    """A built-in task as a batched TorchRL environment. Times are in seconds, or the model's.

    `clock` and `episode_duration` replace the task's own. `lq` takes `states` and `horizon`. A
    Gymnasium task, such as `Hopper-v5`, takes `step`, `noise`, `noise_kind` and `physics_step`. A
    DeepMind Control task is named `domain-task`, as in `cheetah-run`, and takes `physics_step`,
    `force_noise` and `midpoints`. `trading` takes `prices`, `period`, `train_share`, `cost`,
    `limit` and `most_trade`, with the options of `read_prices` or else `signal` and `market_seed`.
    """
    if name == "trading":
        # Its readers take half a second to import.
        from hamflow.envs import trading

        return trading.make(clock, episode_duration, lanes, seed, options)
    names = [*TASKS, *gym_tasks.GYM_TASKS, "trading"]
    if isinstance(name, str) and name in gymnasium.registry and name not in names:
        raise SettingError(
            f"Of Gymnasium's tasks, only {', '.join(gym_tasks.GYM_TASKS)} are built in. Pass"
            f" reward_is with {name}, and dt if it has none, to hamflow.from_gymnasium or train."
        )
    if isinstance(name, str) and "-" in name and name not in names:
        suite = _control_suite(name, names)
        require_known("environment", name, [*names, *suite.NAMES])
        return suite.make(name, clock, episode_duration, lanes, seed, options)
    require_known("environment", name, names)
    if name in gym_tasks.GYM_TASKS:
        return gym_tasks.make(name, clock, episode_duration, lanes, seed, options)
    task = task_named(name, **options)
    clock = task.clock if clock is None else clock
    horizon = task.horizon
    if horizon is not None and episode_duration is not None:
        raise SettingError(
            f"This {name} ends at its horizon of {horizon:g}, so episode_duration cannot cut it."
            " Leave episode_duration out, or pass another horizon."
        )
    duration = horizon or (task.episode_duration if episode_duration is None else episode_duration)
    simulator = SDESimulator(
        task.problem, clocks.mean_duration(clock), duration, terminates=horizon is not None
    )
    recipe = options if horizon is not None else options | {"episode_duration": duration}
    origin = Origin(name, recipe, {"discount_rate": task.discount_rate}, tuned=task.tuned)
    return TimedEnv(simulator, clock, lanes, seed, origin)


def from_sde(
    *,
    drift: Coefficient,
    diffusion: Coefficient,
    reward_rate: Coefficient,
    initial_state: StateSampler,
    clock: clocks.Clock,
    action_low: Sequence[float] | None = None,
    action_high: Sequence[float] | None = None,
    action_count: int | None = None,
    episode_duration: float | None = None,
    horizon: float | None = None,
    terminal_reward: Callable[[Tensor], Tensor] | None = None,
    jumps: Jump | Sequence[Jump] = (),
    cost_rate: Coefficient | None = None,
    observe: Coefficient | None = None,
    max_step: float | None = None,
    lanes: int = 64,
    seed: int = 0,
) -> TimedEnv:
    """The Itô equation dX = drift dt + diffusion dW as a batched TorchRL environment.

    Every time is in your own unit, the same throughout. A function that takes one argument more
    than is said here gets the time since the episode began, `[count, 1]`, as that last one.

    Args:
        drift: A function of batched `(state, action)`, returning `[count, states]`.
        diffusion: Likewise; a diagonal `[count, states]` or a matrix `[count, states, noises]`.
        reward_rate: Likewise; reward per unit of time, `[count]`.
        initial_state: A function of a count and a `torch.Generator`, returning `[count, states]`.
        clock: How long each action is held; see `hamflow.clocks`.
        action_low: The lower bounds of continuous actions.
        action_high: Their upper bounds. An entry whose two bounds are equal is fixed.
        action_count: In place of bounds, the number of discrete actions. They reach your
            functions as `[count]` integers.
        episode_duration: When an episode is cut short. The problem itself goes on for ever.
        horizon: In place of that, when the problem ends. The elapsed time is then observed too.
        terminal_reward: A function of the state, paid once at the horizon.
        jumps: A `hamflow.Jump`, or several kinds of them.
        cost_rate: Like `reward_rate`; what the `cost_limit` of `hamflow.train` bounds.
        observe: The features of the state that the agent sees. By default, the state.
        max_step: The longest integration step. By default it follows from the drift.
        lanes: The size of the batch. `hamflow.train` chooses its own.
        seed: Seeds the starts, the holds and the noise.
    """
    duration = episode_duration if horizon is None else horizon
    if duration is None or (horizon is not None and episode_duration is not None):
        raise SettingError(
            "An episode needs exactly one end. Pass episode_duration= to cut an endless problem"
            " into episodes, or horizon= for a problem that ends."
        )
    if terminal_reward is not None and horizon is None:
        raise SettingError(
            "terminal_reward is paid at a horizon, but there is none. Pass horizon=."
        )
    jumps = tuple(jumps) if isinstance(jumps, Sequence) else (jumps,)
    if not all(isinstance(jump, Jump) for jump in jumps):
        raise SettingError("jumps takes hamflow.Jump(rate, size, reward), or a list of those.")
    problem = Problem(
        drift,
        diffusion,
        reward_rate,
        initial_state,
        _action_set(action_low, action_high, action_count),
        observe or Problem.observe,
        terminal_reward,
        jumps,
        cost_rate=cost_rate,
    )
    simulator = SDESimulator(
        problem,
        clocks.mean_duration(clock),
        duration,
        terminates=horizon is not None,
        max_step=max_step,
    )
    return TimedEnv(simulator, clock, lanes, seed)


def _control_suite(name: str, others: list[str]) -> ModuleType:
    try:
        return import_module("hamflow.envs.control_suite")
    except ImportError as error:
        raise SettingError(
            f"{name!r} is not one of {', '.join(others)}, and DeepMind Control tasks need an extra"
            f" ({error}). Install hamflow[dm-control]: in a clone, pip install '.[dm-control]',"
            " and then pip install --no-deps dm_control."
        ) from error


def _action_set(
    low: Sequence[float] | None, high: Sequence[float] | None, count: int | None
) -> ActionSet:
    if count is not None and low is None and high is None:
        return Choices(count)
    if count is None and low is not None and high is not None:
        bounds = (torch.as_tensor(side, dtype=torch.float64).flatten() for side in (low, high))
        return box_between(*(tuple(side.tolist()) for side in bounds))
    raise SettingError(
        "The actions need either bounds or a count. Pass finite action_low= and action_high= for"
        " continuous actions, or action_count= alone for discrete ones."
    )
