"""From a log and a user's settings to an agent that is ready to train on it."""

import dataclasses
from typing import TYPE_CHECKING, Any

from hamflow import keys
from hamflow.algorithms import ALGORITHMS, Settings, System
from hamflow.data import Scales, logged
from hamflow.errors import SettingError, require_known, require_positive
from hamflow.layouts import Layout
from hamflow.modules.own import Networks, NetworksLike
from hamflow.training import preparation
from hamflow.training.agent import Agent
from hamflow.training.cloning import fit_behaviour

if TYPE_CHECKING:
    from hamflow.tables import Log

OF_ENVIRONMENTS = (
    *preparation.OF_A_LOG,
    "collectors",
    "warmup",
    "shortest_episode",
    "update_ramp",
    "preset",
    "generator",
    "richardson",
)


def log_settings(start: str | Agent, given: dict[str, Any]) -> Settings:
    """The `given` settings over an algorithm's for logs, or over a trained agent's."""
    if refused := [name for name in OF_ENVIRONMENTS if given.get(name)]:
        raise SettingError(
            f"{refused[0]} needs an environment, but this is a log, all of which is used. Leave it"
            " out; the budget is updates."
        )
    algorithm = start if isinstance(start, str) else start.algorithm
    require_known("algorithm", algorithm, ALGORITHMS)
    given = preparation.checked_settings(start, {k: given[k] for k in given.keys() - {"preset"}})
    if isinstance(start, Agent):
        if not start.system.logged:
            raise SettingError(
                "This agent began in an environment, so nothing would keep it to the actions of a"
                " log. Train a new one on the log, and that one further in the environment."
            )
        kept = preparation.continued_settings(start, given).items()
        given = {name: value for name, value in kept if name not in OF_ENVIRONMENTS}
    preparation.require_discount_rate(given)
    require_positive("With a log, discount_rate", given["discount_rate"])
    kind = ALGORITHMS[algorithm] if isinstance(start, str) else type(start.settings)
    return kind(**kind.for_logs() | given)


def agent_for_log(
    start: str | Agent, log: "Log", networks: NetworksLike = None, **given: Any
) -> Agent:
    """A new agent, or a copy of one from another log, that has learned the logged behaviour."""
    asked, rows = log_settings(start, given), logged.transitions(log)
    asked = dataclasses.replace(asked, decisions=len(rows), replay_capacity=len(rows), lanes=1)
    typical = rows[:: 1 + len(rows) // 1_000_000]
    scales = Scales.measure(typical, asked.discount_rate)
    if scales.mean_duration > 5 * scales.lookahead:
        raise SettingError(
            f"Rows are {scales.mean_duration:.3g} apart, but at this discount_rate rewards matter"
            f" for only {scales.lookahead:.3g} ahead. Pass a rate per the log's time unit, which"
            " for dates is the second, or read the log with a time_unit."
        )
    layout, actions = Layout.vector(len(log.observation_columns)), logged.actions_of(log)
    if isinstance(start, Agent):
        start.require_like(layout, actions)
        for role in ("observation", "action"):
            before, now = start.environment["options"].get(role, []), log.options[role]
            if before != now and sorted(before) == sorted(now):
                raise SettingError(
                    f"The agent has the {role} {before}. Read the log in that order."
                )
        scales = dataclasses.replace(start.system.scales, mean_duration=scales.mean_duration)
    system = System(layout, actions, scales, len(rows) // log.episodes, None, None, logged=True)
    if isinstance(start, Agent):
        agent = preparation.build(start.algorithm, asked, system, log, start.networks, True)
        assert agent.model.behaviour is not None
        fresh = {name: x.clone() for name, x in agent.model.behaviour.state_dict().items()}
        preparation.take_weights(agent, start)
        agent.model.behaviour.load_state_dict(fresh)
    else:
        agent = preparation.build(start, asked, system, log, Networks.of(networks), False)
        if agent.settings.normalize:
            agent.model.normalizer.include(typical.get(keys.OBSERVATION))
    fit_behaviour(agent, rows)
    return agent
