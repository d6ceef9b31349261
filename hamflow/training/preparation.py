"""From an environment and a user's settings to an untrained agent."""

import dataclasses
from typing import Any

import torch
from tensordict import TensorDictBase

from hamflow import keys, seeds
from hamflow.algorithms import ALGORITHMS, System
from hamflow.data import Scales
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError, require_known
from hamflow.training.agent import Agent

SURVEY_LANES = 64
SURVEY_STEPS = 1_024


def new_agent(algorithm: str, env: TimedEnv, **settings: Any) -> Agent:
    """An untrained agent whose settings are checked, and resolved against the scales of `env`."""
    require_known("algorithm", algorithm, ALGORITHMS)
    require_env(env)
    kind = ALGORITHMS[algorithm]
    for name in settings:
        require_known(f"setting of {algorithm}", name, (f.name for f in dataclasses.fields(kind)))
    settings = env.origin.defaults | settings
    if "discount_rate" not in settings:
        raise SettingError(
            "discount_rate is missing, and only built-in tasks bring their own. Pass 1 over the"
            " time ahead that matters, in your own time unit."
        )
    asked = kind(**settings)
    survey = _survey(env, asked.seed)
    scales = Scales.measure(survey, asked.discount_rate, env.simulator.horizon)
    system = System(env.simulator.observation_size, env.actions, scales)
    resolved = asked.resolve(system)
    with seeds.seeded(asked.seed, "networks"):
        model = resolved.model(system)
    model.normalizer.include(survey.get(keys.OBSERVATION))
    return Agent(algorithm, resolved, system, model)


def training_lanes(agent: Agent, env: TimedEnv) -> TimedEnv:
    """A copy of `env` with the agent's number of lanes, on the random stream for training."""
    return env.spawn(agent.settings.lanes, seeds.stream(agent.settings.seed, "training"))


def require_env(env: object) -> None:
    """Refuse anything but a hamflow environment."""
    if not isinstance(env, TimedEnv):
        raise SettingError(
            f"The environment is a {type(env).__name__}. Pass the result of hamflow.make(name) or"
            " hamflow.from_sde(...)."
        )


def _survey(env: TimedEnv, seed: int) -> TensorDictBase:
    """Transitions under uniform actions, until every lane has seen an episode end."""
    probe = env.spawn(SURVEY_LANES, seeds.stream(seed, "survey"))
    state = probe.reset()
    steps: list[TensorDictBase] = []
    ended = torch.zeros(SURVEY_LANES, 1, dtype=torch.bool)
    while len(steps) < 32 or (len(steps) < SURVEY_STEPS and not ended.all()):
        state.set(keys.ACTION, env.actions.random(SURVEY_LANES, probe.generator))
        step, state = probe.step_and_maybe_reset(state)
        ended |= step.get(("next", keys.DONE))
        steps.append(step)
    return torch.cat(steps)
