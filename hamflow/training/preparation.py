"""From an environment and a user's settings to an untrained agent."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from hamflow import keys, seeds
from hamflow.algorithms import ALGORITHMS, Settings, System
from hamflow.data import Scales
from hamflow.data.scales import require_finite_value
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError, require_known
from hamflow.training.agent import Agent
from hamflow.training.survey import survey


def new_agent(algorithm: str, env: TimedEnv, preset: str | None = None, **settings: Any) -> Agent:
    """An untrained agent whose settings are checked, and resolved against the scales of `env`."""
    require_known("algorithm", algorithm, ALGORITHMS)
    require_env(env)
    if torch.get_default_dtype() != torch.float32:
        raise SettingError(
            f"torch's default dtype is {torch.get_default_dtype()}, but the networks are float32."
            " Set it back, and have initial_state return float64 if your equations need it."
        )
    kind = ALGORITHMS[algorithm]
    for name in settings:
        require_known(f"setting of {algorithm}", name, (f.name for f in dataclasses.fields(kind)))
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}
    settings = starting_settings(kind, env, preset, plain)
    asked = kind(**settings)
    simulator = env.simulator
    require_finite_value(asked.discount_rate, simulator.horizon)
    typical, runaway = survey(env, asked.discount_rate, asked.seed)
    scales = Scales.measure(typical, asked.discount_rate, simulator.horizon)
    # The entropy bonus is a reward too, and may be the larger one.
    bonus = asked.fixed_temperature * max(1.0, abs(env.actions.uniform_entropy))
    spread = asked.reward_scale or max(scales.reward_spread, bonus)
    scales = dataclasses.replace(scales, reward_spread=spread)
    episode = env.decision_cap or math.ceil(simulator.episode_duration / scales.mean_duration)
    system = System(simulator.observation_size, env.actions, scales, episode, runaway)
    resolved = asked.resolve(system)
    with seeds.seeded(asked.seed, "networks"):
        model = resolved.model(system)
    if resolved.normalize:
        model.normalizer.include(typical.get(keys.OBSERVATION))
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    chosen = {name: value for name, value in settings.items() if value != defaults[name]}
    return Agent(algorithm, resolved, system, model, chosen)


def starting_settings(
    kind: type[Settings], env: TimedEnv, preset: str | None, given: dict[str, Any]
) -> dict[str, Any]:
    """The `given` settings over the task's. A task refines its own preset, and yields to others."""
    presets, origin = kind.presets(env), env.origin
    if preset is None or preset == origin.preset:
        settings = (presets[origin.preset] if origin.preset else {}) | origin.defaults | given
    else:
        require_known("preset", preset, presets)
        settings = origin.defaults | presets[preset] | given
    if "discount_rate" not in settings:
        raise SettingError(
            "discount_rate is missing, and only built-in tasks bring their own. Pass 1 over the"
            " time ahead that matters, in your own time unit."
        )
    return settings


def training_lanes(agent: Agent, env: TimedEnv) -> TimedEnv:
    """A copy of `env` with the agent's number of lanes, on the random stream for training."""
    lanes = env.spawn(agent.settings.lanes, seeds.stream(agent.settings.seed, "training"))
    lanes.runaway = agent.system.runaway
    return lanes


def require_env(env: object) -> None:
    """Refuse anything but a hamflow environment."""
    if not isinstance(env, TimedEnv):
        raise SettingError(
            f"The environment is a {type(env).__name__}. Pass the result of hamflow.make(name) or"
            " hamflow.from_sde(...)."
        )
