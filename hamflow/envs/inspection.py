"""Trying a problem's functions before training: their shapes, and how fast the drift moves."""

import dataclasses
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Generator, Tensor

from hamflow.actions import Box, in_user_form
from hamflow.errors import SettingError
from hamflow.problems import Jump, Problem, timing


def checked(problem: Problem, *, has_horizon: bool) -> tuple[Problem, Tensor]:
    """The problem with its results in the shapes that `Problem` states, and some initial states.

    A function whose result has another shape, or is not finite, is refused by name.
    """
    generator = Generator().manual_seed(0)
    start = problem.initial_state
    first = _call("initial_state", "(count, generator)", start, 3, generator)
    if first.ndim != 2 or len(first) != 3 or not first.is_floating_point():
        raise SettingError(
            f"initial_state(3, generator) returned {first.dtype} of shape {list(first.shape)}."
            " Return floats of shape [count, number of states], also for a single state."
        )
    size = first.shape[1]
    # A count that equals no other dimension, so that broadcasting cannot hide a wrong shape.
    entries = _random_actions(problem, first, Generator()).shape[-1]
    count = next(n for n in (61, 67, 71, 73) if n not in (size, problem.actions.size, entries))
    states = start(count, generator)
    actions = _random_actions(problem, states, generator)

    def require(name: str, function: Callable[..., Tensor], arguments: int, *shapes: str) -> Tensor:
        signature = ("(state)", "(state, action)", "(state, action, generator)")[arguments - 1]
        given = (states, actions, generator)[:arguments]
        result = _call(name, signature, timing.at_time_zero(function, arguments), *given)
        if not any(_fits(result, shape, count, size) for shape in shapes):
            raise SettingError(
                f"For {count} states of size {size}, {name} returned shape {list(result.shape)}."
                f" Return {' or '.join(f'[{shape}]' for shape in shapes)}, here with count ="
                f" {count} and states = {size}."
            )
        return result

    def one_each(name: str, function: Any, arguments: int) -> Any:
        if function is None:
            return None
        require(name, function, arguments, "count", "count, 1")
        return _followed(function, lambda result, state: result.reshape(-1))

    def checked_jump(jump: Jump) -> Jump:
        require("A jump's size", jump.size, 3, "count, states")
        rate = one_each("A jump's rate", jump.rate, 2)
        return Jump(rate, jump.size, one_each("A jump's reward", jump.reward, 2))

    require("drift", problem.drift, 2, "count, states")
    require("observe", problem.observe, 1, "count, features")
    shapes = ("count, states", "count, states, noises", "count, 1", "states", "")
    diffusion = problem.diffusion
    if require("diffusion", diffusion, 2, *shapes).ndim < 3:
        diffusion = _followed(diffusion, Tensor.expand_as)
    tidy = dataclasses.replace(
        problem,
        diffusion=diffusion,
        reward_rate=one_each("reward_rate", problem.reward_rate, 2),
        cost_rate=one_each("cost_rate", problem.cost_rate, 2),
        terminal_reward=one_each("terminal_reward", problem.terminal_reward, 1),
        jumps=tuple(map(checked_jump, problem.jumps)),
    )
    if timing.depends_on_time(tidy):
        tidy = timing.with_time_in_state(tidy, has_horizon=has_horizon)
        states = torch.nn.functional.pad(states, (0, 1))
    return tidy, states


def try_on(problem: Problem, device: torch.device, states: Tensor) -> None:
    """Raise torch's error, unless the functions of a checked problem take and give `device`."""
    actions = _random_actions(problem, states, Generator().manual_seed(0)).to(device)
    states = states.to(device)
    of_both = problem.drift, problem.diffusion, problem.reward_rate, problem.reward_noise
    results = [each(states, actions) for each in (*of_both, problem.cost_rate) if each]
    results += [each(states) for each in (problem.observe, problem.terminal_reward) if each]
    if any(result.device != states.device for result in results):
        raise RuntimeError("a result is on another device")


def _followed(function: Any, tidy: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """`function`, with its own signature, and then `tidy` of its result and the state."""

    @wraps(getattr(function, "forward", function), updated=())
    def both(state: Tensor, *rest: Tensor) -> Tensor:
        return tidy(function(state, *rest), state)

    return both


def accurate_step(problem: Problem, states: Tensor, hold: float) -> float:
    """A fifth of the shortest time scale of the drift near `states`, in time units."""
    generator = Generator().manual_seed(0)
    actions = _random_actions(problem, states, generator)
    if (states == states[0]).all():
        # One point says little about a drift, so look as far around it as a hold reaches.
        states = states + hold * problem.drift(states, actions).to(states.dtype)
    rounding = 100 * torch.finfo(states.dtype).eps * states.abs().mean(0)
    nudges = torch.maximum(1e-2 * states.std(0), rounding)
    nudges = torch.where(nudges > 0, nudges, 1e-2)
    here = problem.drift(states, actions)
    columns = [
        (problem.drift(states + nudge, actions) - here) / nudge.sum() for nudge in nudges.diag()
    ]
    # Eigenvalues do not depend on the units of the states, as a norm would.
    jacobians = torch.stack(columns, -1)[: max(1, 2_000 // len(columns))].nan_to_num(0, 0, 0)
    fastest = torch.linalg.eigvals(jacobians).abs().max().item()
    return 0.2 / fastest if fastest > 0 else math.inf


def _random_actions(problem: Problem, states: Tensor, generator: Generator) -> Tensor:
    actions = in_user_form(problem.actions, problem.actions.random(len(states), generator))
    return actions.to(states.dtype) if isinstance(problem.actions, Box) else actions


def _fits(result: Tensor, shape: str, count: int, size: int) -> bool:
    known = {"count": count, "states": size, "1": 1}
    names = shape.split(", ") if shape else []
    return len(names) == result.ndim and all(
        known.get(name, length) == length for name, length in zip(names, result.shape, strict=True)
    )


def _call(name: str, signature: str, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    try:
        result = function(*arguments)
    except Exception as error:
        given = [list(item.shape) for item in arguments if isinstance(item, Tensor)]
        raise SettingError(
            f"{name} raised {error!r}. It must be a function of {signature}"
            + (f", and was given batched tensors of shapes {given}." if given else ".")
        ) from error
    if not isinstance(result, Tensor):
        raise SettingError(f"{name} returned a {type(result).__name__}. Return a torch tensor.")
    if not result.isfinite().all():
        raise SettingError(
            f"{name} is not finite at some initial states. Make it finite for every initial state"
            " and every action within the bounds."
        )
    return result
