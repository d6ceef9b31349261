"""From an environment and a user's settings to an agent that is ready to train."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDictBase

from hamflow import keys, seeds
from hamflow.algorithms import ALGORITHMS, Settings, System
from hamflow.data import Scales
from hamflow.data.long_holds import without_long_holds
from hamflow.data.scales import require_finite_value, require_rate
from hamflow.envs import TimedEnv
from hamflow.envs.opening import require_env
from hamflow.envs.sde import SDESimulator
from hamflow.errors import SettingError, require_known
from hamflow.modules.layers import ActionScale
from hamflow.modules.own import Networks, NetworksLike
from hamflow.training import traits
from hamflow.training.agent import Agent
from hamflow.training.saving import describe
from hamflow.training.survey import survey

if TYPE_CHECKING:
    from hamflow.tables import Log

BUILT_IN = (
    *("discount_rate", "normalize", "time_features", "richardson", "width"),
    *("depth", "network", "reference_time", "twins", "actor_width", "taper", "layer_norm"),
    *("temperature", "parts", "generator", "direct", "adaptive"),
)
"""The settings on which the meaning of trained weights depends."""
OF_ONE_RUN = ("updates", "warmup", "update_ramp", "seed", "collectors")
"""The settings that further training does not take over."""
OF_A_LOG = ("decisions", "lanes", "replay_capacity")
"""The settings that a log fixes."""
UNSEEN_SHARE = 0.25
"""How much of a level reward such an end is taken to change."""
CONTINUED_RATE_SHARE = 0.25
"""Further training peaks at this share of the learning rate, so that it keeps what was learned."""


def new_agent(
    algorithm: str,
    env: TimedEnv,
    preset: str | None = None,
    networks: NetworksLike = None,
    **settings: Any,
) -> Agent:
    """An untrained agent whose settings are checked, and resolved against the scales of `env`."""
    require_known("algorithm", algorithm, ALGORITHMS)
    require_env(env)
    kind, own = ALGORITHMS[algorithm], Networks.of(networks)
    settings = starting_settings(kind, env, preset, checked_settings(algorithm, settings))
    system, typical = _measure(env, asked := kind(**settings))
    agent = build(algorithm, asked, system, env, own, continued=False)
    if agent.settings.normalize:
        agent.model.normalizer.include(typical.get(keys.OBSERVATION))
    return agent


def continued_agent(earlier: Agent, env: TimedEnv, **settings: Any) -> Agent:
    """A copy of a trained agent, with the settings for another run on `env`."""
    require_env(env)
    earlier.require_fit(env)
    if (horizon := earlier.system.scales.horizon) != env.simulator.horizon:
        raise SettingError(
            f"The agent was trained for the horizon {horizon}, but the environment has"
            f" {env.simulator.horizon}. Pass one with the same horizon, or train a new agent."
        )
    given = checked_settings(earlier, settings)
    asked = type(earlier.settings)(**continued_settings(earlier, given))
    system, _ = _measure(env, asked)
    # The networks answer in units of the earlier rewards.
    scales = dataclasses.replace(earlier.system.scales, mean_duration=system.scales.mean_duration)
    system = dataclasses.replace(
        system, scales=scales, logged=earlier.system.logged, counts=earlier.system.counts
    )
    agent = build(earlier.algorithm, asked, system, env, earlier.networks, continued=True)
    take_weights(agent, earlier)
    return agent


def take_weights(agent: Agent, earlier: Agent) -> None:
    """Copy all but the bounds of the actions, which a log knows only as far as it has them."""
    own = {
        f"{path}.{name}": bound
        for path, part in agent.model.named_modules(remove_duplicate=False)
        if isinstance(part, ActionScale) and not path.endswith(".logged")
        for name, bound in part.named_buffers()
    }
    agent.model.load_state_dict(earlier.model.state_dict() | own)


def starting_settings(
    kind: type[Settings], env: TimedEnv, preset: str | None, given: dict[str, Any]
) -> dict[str, Any]:
    """The `given` settings over the task's. A task refines its own preset, and yields to others."""
    presets, origin = kind.presets(env), env.origin
    usual = kind.for_users() if env.simulator.most_lanes and preset is None else {}
    if preset is None or preset == origin.preset:
        tuned = {ALGORITHMS[name]: each for name, each in origin.tuned.items()}.get(kind, {})
        settings = usual | presets.get(origin.preset or "", {}) | origin.defaults | tuned | given
    else:
        require_known("preset", preset, presets)
        settings = origin.defaults | presets[preset] | given
    require_discount_rate(settings)
    return settings


def require_discount_rate(settings: dict[str, Any]) -> None:
    if "discount_rate" not in settings:
        raise SettingError(
            "discount_rate is missing, and only built-in tasks bring their own. Pass 1 over the"
            " time ahead that matters, in your own time unit."
        )


def continued_settings(earlier: Agent, given: dict[str, Any]) -> dict[str, Any]:
    """The `given` settings over those that `earlier` was trained with."""
    resolved = dataclasses.asdict(earlier.settings)
    fixed = {name: resolved[name] for name in BUILT_IN if name in resolved}
    for name in fixed.keys() & given.keys():
        if given[name] != fixed[name]:
            raise SettingError(
                f"{name} is {given[name]!r}, but the agent's networks were trained for"
                f" {fixed[name]!r}. Leave it out, or train a new agent."
            )
    passing = OF_ONE_RUN + OF_A_LOG * ("log" in earlier.environment["options"])
    kept = {name: value for name, value in earlier.chosen.items() if name not in passing}
    share = 1.0 if earlier.continued else CONTINUED_RATE_SHARE
    # A new seed, or the run would meet the same episodes again.
    fresh = {"learning_rate": share * resolved["learning_rate"]}
    fresh["seed"] = seeds.stream(resolved["seed"], "continued")
    return kept | fresh | given | fixed


def training_lanes(agent: Agent, env: TimedEnv, worker: int = 0, workers: int = 1) -> TimedEnv:
    """A copy of `env` with the agent's number of lanes, on the random stream for training.

    Where several `workers` have as many lanes each, `shortest_episode` is spread over them all."""
    device = None if agent.device.type == "cpu" else agent.device
    lanes = agent.settings.lanes_of(env, seeds.stream(agent.settings.seed, "training"), device)
    lanes.runaway = agent.system.runaway
    if agent.settings.shortest_episode:
        lanes.cut_short(_episode_caps(agent, lanes.lanes * workers)[worker::workers])
    return lanes


def _episode_caps(agent: Agent, lanes: int) -> torch.Tensor:
    """Counts of decisions, spaced geometrically. The first lane keeps whole episodes."""
    shortest = agent.settings.shortest_episode / agent.system.scales.mean_duration
    # A fixed spread, because a trial cannot show how long a good policy's episodes will last.
    caps = shortest * 16 ** torch.linspace(1, 0, lanes, dtype=torch.float64)
    caps[0] = torch.inf
    return caps.round()


def checked_settings(start: str | Agent, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` as plain numbers, if an algorithm, or the form of it in an agent, has them all."""
    if torch.get_default_dtype() != torch.float32:
        raise SettingError(
            f"torch's default dtype is {torch.get_default_dtype()}, but the networks are float32."
            " Set it back, and have initial_state return float64 if your equations need it."
        )
    algorithm = start if isinstance(start, str) else start.algorithm
    kind = ALGORITHMS[start] if isinstance(start, str) else type(start.settings)
    known = [field.name for field in dataclasses.fields(kind)]
    for name in settings:
        require_known(f"setting of {algorithm}", name, known)
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}


def _measure(env: TimedEnv, asked: Settings) -> tuple[System, TensorDictBase]:
    """What a survey shows of `env`, and its typical transitions."""
    simulator = env.simulator
    require_finite_value(asked.discount_rate, simulator.horizon)
    typical, runaway = survey(env, asked.discount_rate, asked.seed, asked.decisions)
    typical = without_long_holds(typical, asked.discount_rate)
    scales = Scales.measure(typical, asked.discount_rate, simulator.horizon, simulator.common_end)
    require_rate(asked.discount_rate, scales.mean_duration)
    # The entropy bonus is a reward too, and may be the larger one.
    bonus = asked.fixed_temperature * max(1.0, abs(env.actions.uniform_entropy))
    # With a level reward, a user's problem is about an end that random actions seldom reach.
    rates = typical.get(("next", keys.REWARD_RATE))
    level_share = torch.isclose(rates, rates.median(), atol=0).float().mean().item()
    is_level = simulator.keeps_time and level_share > 0.99
    unseen = is_level * UNSEEN_SHARE * abs(scales.reward_mean)
    spread = simulator.reward_spread or max(scales.reward_spread, bonus, unseen)
    scales = dataclasses.replace(scales, reward_spread=spread)
    episode = env.decision_cap or math.ceil(simulator.episode_duration / scales.mean_duration)
    system = System(
        env.layout,
        env.actions,
        scales,
        episode,
        runaway,
        simulator.most_lanes,
        extrapolates=traits.extrapolates(typical, simulator),
        has_events=traits.has_events(typical, simulator),
        counts=traits.counts(typical),
        has_equations=isinstance(simulator, SDESimulator),
        is_fleeting=traits.is_fleeting(typical),
    )
    return system, typical


def build(
    algorithm: str,
    asked: Settings,
    system: System,
    env: "TimedEnv | Log",
    own: Networks,
    continued: bool,
) -> Agent:
    """An agent with new networks, whose `asked` settings are resolved against `system`."""
    resolved = asked.resolve(system)
    with seeds.seeded(asked.seed, "networks"):
        model = resolved.model(system, own)
    own.require_used(model)
    values = ((field, getattr(asked, field.name)) for field in dataclasses.fields(asked))
    chosen = {field.name: value for field, value in values if value != field.default}
    return Agent(algorithm, resolved, system, model, own, chosen, describe(env), continued)
