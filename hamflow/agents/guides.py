"""The user's own controller, from which an agent that began there departs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from hamflow.actions import ActionSet, Box
from hamflow.agents import inputs
from hamflow.envs.harness import Plan
from hamflow.errors import SettingError
from hamflow.layouts import Layout

StartFrom = Callable[[], Callable[[Any], Any]]
"""Returns a new controller: a function of one observation, which may also have `reset()`."""


class Guides:
    """A controller for each lane, made anew for each episode."""

    def __init__(self, start_from: StartFrom | None, plan: Plan) -> None:
        if start_from is None:
            raise SettingError(
                "This agent corrects your own controller, and a folder stores no code. Pass the"
                " function that makes it again: start_from= or --start-from module:function."
            )
        box = cast(Box, plan.actions)
        self._bounds = np.array([box.low, box.high], np.float32)
        self._start_from, self._plan = start_from, plan
        self._controllers: dict[int, Callable[[Any], Any]] = {}
        self._actions = np.zeros((0, plan.actions.size), np.float32)

    def __call__(self, observation: Tensor, restarted: Tensor | None = None) -> Tensor:
        """The actions of all lanes. With `restarted`, only those lanes decide, and afresh."""
        rows, plan = observation.numpy(), self._plan
        self._actions = np.resize(self._actions, (len(rows), plan.actions.size))
        lanes = range(len(rows)) if restarted is None else restarted.nonzero()[:, 0].tolist()
        for lane in lanes:
            if restarted is not None:
                self._controllers[lane] = new_controller(self._start_from)
            controller = self._controllers[lane]
            self._actions[lane] = action_of(controller, rows[lane], plan.layout, plan.actions)
        if len({id(self._controllers[lane]) for lane in lanes}) < len(lanes):
            _require_stateless(self._controllers[lanes[0]])
        return torch.from_numpy(self._actions.clip(*self._bounds))


def guides_of(start_from: StartFrom | None, plan: Plan) -> Callable[[], Guides] | None:
    """What makes the `Guides` of a batch, if `plan` has any."""
    return partial(Guides, start_from, plan) if plan.offsets else None


def action_of(
    controller: Callable[[Any], Any], row: np.ndarray, layout: Layout, actions: ActionSet
) -> np.ndarray:
    """What a user's controller does at one observation. Both are rows, as networks have them."""
    # A copy, because a controller may keep an observation or write into it.
    observation = inputs.as_given(layout, row.copy())
    # A controller may plan by gradients.
    with torch.enable_grad():
        chosen = controller(observation)
    return inputs.one_action(actions, chosen)


def new_controller(make: StartFrom, name: str = "start_from", also: tuple[type, ...] = ()) -> Any:
    """What `make` returns, which has to be a controller or one of `also`. Errors call it `name`."""
    remedy = "Pass a function without arguments that returns a new controller, such as its class."
    try:
        controller = make()
    except TypeError as error:
        raise SettingError(f"{name}() failed ({error}). {remedy}") from error
    if not (callable(controller) or isinstance(controller, also)):
        raise SettingError(f"{name}() returned {controller!r}. {remedy}")
    if has_state(controller):
        owner(controller).reset()
    return controller


def has_state(controller: Callable[[Any], Any]) -> bool:
    return callable(getattr(owner(controller), "reset", None))


def owner(controller: Callable[[Any], Any]) -> Any:
    """A method such as `pid.step` keeps its state in its object."""
    return controller.__self__ if inspect.ismethod(controller) else controller


def _require_stateless(controller: Callable[[Any], Any]) -> None:
    if has_state(controller):
        raise SettingError(
            "start_from returned the same controller twice, so lanes would share its state. Have it"
            " build a new one at every call."
        )
