"""From a source of transitions and a user's settings to an agent that is ready to train."""

import dataclasses
from typing import Any

from torchrl.envs import EnvBase

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.algorithms import Algorithm, kind_of, name_of
from hamflow.envs.opening import as_timed
from hamflow.errors import SettingError
from hamflow.modules.custom import Networks, NetworksLike
from hamflow.plumbing import seeds
from hamflow.training.defaults import checked_settings
from hamflow.training.sources.base import Source
from hamflow.training.sources.lanes import Lanes


def new_agent(
    algorithm: Algorithm,
    env: EnvBase,
    preset: str | None = None,
    networks: NetworksLike = None,
    **settings: Any,
) -> Agent:
    """An untrained agent whose settings are checked, and resolved against the scales of `env`."""
    return prepared(algorithm, Lanes(as_timed(env)), networks, settings | {"preset": preset})


@seeds.exclusively()
def prepared(
    start: Algorithm | Agent, source: Source, networks: NetworksLike, given: dict[str, Any]
) -> Agent:
    """A new agent for `source`, or a copy of a trained one with the settings for another run."""
    earlier: Agent | None = None
    if isinstance(start, Agent):
        if networks is not None:
            raise SettingError("A trained agent keeps its networks. Leave networks out.")
        earlier, kind, name, own = start, type(start.settings), start.algorithm, start.networks
    else:
        name, own = name_of(kind := kind_of(start)), Networks.of(networks)
    asked = source.settings(kind, earlier, checked_settings(kind, given))
    system, typical = source.system(asked, earlier)
    if earlier:
        # The networks answer in units of the earlier rewards.
        before = earlier.system
        scales = dataclasses.replace(before.scales, mean_duration=system.scales.mean_duration)
        system = dataclasses.replace(
            system, scales=scales, logged=before.logged, counts=before.counts
        )
    settings = asked.resolve(system)
    with seeds.seeded(asked.seed, "networks"):
        model = settings.whole_model(system, own)
    own.require_used(model)
    if settings.normalize and not earlier:
        model.normalizer.include(typical.get(keys.OBSERVATION))
    values = ((field, getattr(asked, field.name)) for field in dataclasses.fields(asked))
    chosen = {field.name: value for field, value in values if value != field.default}
    agent = Agent(name, settings, system, model, own, chosen, source.description, bool(earlier))
    agent.start_from = source.start_from
    source.prime(agent, earlier, typical)
    return agent
