"""Coefficients that depend on time, as those of a state whose last entry is the time."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from hamflow.errors import SettingError
from hamflow.problems.problem import Jump, Problem

Function = Callable[..., Tensor]


def depends_on_time(problem: Problem) -> bool:
    """Whether any function asks for one argument more than `Problem` gives it."""
    pairs: list[tuple[Function, int]] = [(problem.observe, 1)]
    pairs += [(problem.drift, 2), (problem.diffusion, 2), (problem.reward_rate, 2)]
    pairs += [(problem.terminal_reward, 1)] if problem.terminal_reward else []
    pairs += [(problem.cost_rate, 2)] if problem.cost_rate else []
    for jump in problem.jumps:
        pairs += [(jump.rate, 2), (jump.size, 3), *([(jump.reward, 2)] if jump.reward else [])]
    return any(_takes_time(function, usual) for function, usual in pairs)


def with_time_in_state(problem: Problem, *, has_horizon: bool) -> Problem:
    """The same problem, in which no function depends on anything but the state and the action."""
    if not has_horizon and not _takes_time(problem.observe, 1):
        raise SettingError(
            "The coefficients depend on time, but the agent would not see it. Pass horizon=, or an"
            " observe(state, time) with features of the time, such as a cycle's sine and cosine."
        )
    drift, diffusion = _split(problem.drift, 2), _split(problem.diffusion, 2)

    def start(count: int, generator: Generator) -> Tensor:
        return _padded(problem.initial_state(count, generator), 0.0)

    def timed_jump(jump: Jump) -> Jump:
        size = _split(jump.size, 3)
        return Jump(
            _split(jump.rate, 2),
            lambda state, action, generator: _padded(size(state, action, generator), 0.0),
            jump.reward and _split(jump.reward, 2),
        )

    return Problem(
        lambda state, action: _padded(drift(state, action), 1.0),
        lambda state, action: _padded(diffusion(state, action), 0.0),
        _split(problem.reward_rate, 2),
        start,
        problem.actions,
        _split(problem.observe, 1),
        problem.terminal_reward and _split(problem.terminal_reward, 1),
        tuple(map(timed_jump, problem.jumps)),
        cost_rate=problem.cost_rate and _split(problem.cost_rate, 2),
    )


def at_time_zero(function: Function, usual: int) -> Function:
    """`function` with its `usual` arguments only."""
    timed = _split(function, usual)
    return lambda state, *rest: timed(_padded(state, 0.0), *rest)


def _takes_time(function: Callable[..., Any], usual: int) -> bool:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except TypeError, ValueError:
        return False
    needed = (p for p in signature.parameters.values() if p.default is p.empty)
    return sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in needed) > usual


def _split(function: Function, usual: int) -> Function:
    if _takes_time(function, usual):
        return lambda state, *rest: function(state[:, :-1], *rest, state[:, -1:])
    return lambda state, *rest: function(state[:, :-1], *rest)


def _padded(rows: Tensor, entry: float) -> Tensor:
    return torch.cat([rows, torch.full_like(rows[:, :1], entry)], 1)
