"""Agents, users' controllers and baselines, as the actors that `roll_out` takes."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hamflow.actions import ActionSet, Box
from hamflow.agents.agent import ROWS_AT_ONCE
from hamflow.agents.guides import action_of, has_state, owner
from hamflow.envs import TimedEnv
from hamflow.evaluation.rollouts import Act, Actor
from hamflow.modules.model import Model

Controller = Callable[[Any], Any]
"""From one observation to one action, both in the user's form. It may also have `reset()`."""


def of_model(model: Model, device: torch.device) -> Actor:
    """The best action, or the mode of a soft policy."""

    def act(observation: Tensor, running: np.ndarray) -> Tensor:
        parts = observation.to(device).split(ROWS_AT_ONCE)
        return torch.cat([model.act(part) for part in parts]).cpu()

    return lambda episodes: act


def uniform(actions: ActionSet, seed: int) -> Actor:
    """A new uniform action at every decision."""
    generator = torch.Generator().manual_seed(seed)
    return lambda episodes: lambda observation, running: actions.random(len(episodes), generator)


def constant(table: np.ndarray) -> Actor:
    """Each episode holds its row of `table`, which repeats as far as it is needed."""

    def actor(episodes: range) -> Act:
        held = torch.from_numpy(table[np.array(episodes) % len(table)])
        return lambda observation, running: held

    return actor


def of_controller(controller: Controller, env: TimedEnv, *, copied: bool) -> Actor:
    """A user's controller. If it has `reset()`, an episode begins with that, maybe on a copy."""
    actions = env.actions

    def begun() -> Controller:
        own: Any = copy.deepcopy(controller) if copied else controller
        if has_state(own):
            owner(own).reset()
        return own

    def actor(episodes: range) -> Act:
        controllers: dict[int, Controller] = {}
        if isinstance(actions, Box):
            held = np.tile(
                np.add(actions.low, actions.high, dtype=np.float32) / 2, (len(episodes), 1)
            )
        else:
            held = np.zeros(len(episodes), np.int64)

        def act(observation: Tensor, running: np.ndarray) -> Tensor:
            rows = observation.numpy()
            for lane in np.flatnonzero(running).tolist():
                if lane not in controllers:
                    controllers[lane] = begun()
                held[lane] = action_of(controllers[lane], rows[lane], env.layout, actions)
            return torch.tensor(held)

        return act

    return actor


def can_be_copied(controller: Controller) -> bool:
    """A function is its own copy, and one that holds a lock or a connection has none."""
    try:
        return copy.deepcopy(controller) is not controller
    except Exception:
        return False
