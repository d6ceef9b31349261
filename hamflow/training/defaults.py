"""The settings that a run starts from: the algorithm's, the task's or an earlier agent's."""

import dataclasses
from typing import Any

import numpy as np
import torch

from hamflow.agents.agent import Agent
from hamflow.algorithms import Settings, name_of
from hamflow.algorithms.settings.fields import Role, marked
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError, require_known
from hamflow.plumbing import seeds

CONTINUED_RATE_SHARE = 0.25
"""Further training peaks at this share of the learning rate, so that it keeps what was learned."""


def starting_settings(
    kind: type[Settings], env: TimedEnv, preset: str | None, given: dict[str, Any]
) -> dict[str, Any]:
    """The `given` settings over the task's. A task refines its own preset, and yields to others."""
    origin, departures = env.origin, kind.departures
    presets = {name: each | departures.get(name, {}) for name, each in kind.presets(env).items()}
    defaults = dict(origin.defaults)
    if given.get("action_rate_limit") is not None:
        # Its networks see the time since the last decision, which belongs to no one part.
        defaults.pop("parts", None)
    if preset not in (None, origin.preset):
        require_known("preset", preset, presets)
        return defaults | presets[preset] | given
    is_users = env.simulator.most_lanes and preset is None
    usual = kind.for_users() | departures.get("users", {}) if is_users else {}
    tuned = origin.tuned.get(name_of(kind), {})
    return usual | presets.get(origin.preset or "", {}) | defaults | tuned | given


def continued_settings(earlier: Agent, given: dict[str, Any]) -> dict[str, Any]:
    """The `given` settings over those that `earlier` was trained with."""
    if given.pop("preset", None) is not None:
        raise SettingError("A trained agent keeps its preset. Leave that out.")
    kind, resolved = type(earlier.settings), dataclasses.asdict(earlier.settings)
    fixed = {name: resolved[name] for name in marked(kind, Role.BUILT_IN)}
    for name in fixed.keys() & given.keys():
        if given[name] != fixed[name]:
            raise SettingError(
                f"{name} is {given[name]!r}, but the agent's networks were trained for"
                f" {fixed[name]!r}. Leave it out, or train a new agent."
            )
    passing = marked(kind, Role.OF_ONE_RUN)
    passing += marked(kind, Role.SET_BY_A_LOG) * ("log" in earlier.environment["options"])
    kept = {name: value for name, value in earlier.chosen.items() if name not in passing}
    share = 1.0 if earlier.continued else CONTINUED_RATE_SHARE
    # A new seed, or the run would meet the same episodes again.
    fresh = {"learning_rate": share * resolved["learning_rate"]}
    fresh["seed"] = seeds.stream(resolved["seed"], "continued")
    return kept | fresh | given | fixed


def checked_settings(kind: type[Settings], settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` as plain numbers, if the algorithm has them all."""
    if torch.get_default_dtype() != torch.float32:
        raise SettingError(
            f"torch's default dtype is {torch.get_default_dtype()}, but the networks are float32."
            " Set it back, and have initial_state return float64 if your equations need it."
        )
    known = [field.name for field in dataclasses.fields(kind)]
    for name in settings:
        require_known(f"setting of {name_of(kind)}", name, [*known, "preset"])
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}


def made(kind: type[Settings], settings: dict[str, Any]) -> Settings:
    if "discount_rate" not in settings:
        raise SettingError(
            "discount_rate is missing, and only built-in tasks bring their own. Pass 1 over the"
            " time ahead that matters, in your own time unit."
        )
    return kind(**settings)
