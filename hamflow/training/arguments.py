"""From the arguments of `train` and a config file to a source of transitions and settings."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hamflow.agents.agent import Agent
from hamflow.agents.guides import StartFrom
from hamflow.data.logged import is_log
from hamflow.envs.custom import OwnSimulator
from hamflow.envs.custom.factory import wrap
from hamflow.envs.opening import OWN_OPTIONS, TASK_OPTIONS, EnvLike, open_env
from hamflow.errors import RunFolderError, SettingError
from hamflow.runs.environments import load_env
from hamflow.training.sources.base import Source
from hamflow.training.sources.logs import Logged
from hamflow.training.sources.rig import source_on

if TYPE_CHECKING:
    from hamflow.tables import Log


def gather(
    env: "EnvLike | Log | None",
    config: str | Path | None,
    given: dict[str, Any],
    usual: dict[str, Any] | None = None,
    start_from: StartFrom | None = None,
) -> tuple[Source, dict[str, Any]]:
    """`usual` are the options for an environment that still has to be wrapped."""
    settings = (read_settings(Path(config)) if config else {}) | given
    named = settings.pop("env", None)
    if (source := settings.pop("log", None)) is not None:
        if env is not None or named is not None:
            raise SettingError("A run takes an environment or a log. Train on one after the other.")
        env = source if is_log(source) else _read_log(source, settings)
    if is_log(env):
        if start_from is not None:
            raise SettingError(
                "start_from needs an environment. From a log, learning begins at the logged"
                " controller anyway, so leave it out."
            )
        return Logged(env), settings
    if env is None and named is None:
        raise SettingError("Training needs an environment or a log. Pass env, or --env or --log.")
    options = {name: settings.pop(name) for name in {*TASK_OPTIONS, *OWN_OPTIONS} & settings.keys()}
    if settings.get("lanes") == 1 and "reward_is" in options:
        # Then no second copy may be opened, even to try it.
        options["lanes"] = 1
    if start_from is not None and not callable(start_from):
        raise SettingError(
            f"start_from is {start_from!r}. Pass a function that makes a controller."
        )
    return source_on(
        open_env(named if env is None else env, usual, **options), start_from
    ), settings


def saved_source(folder: Path, agent: Agent, given: "EnvLike | Log | None") -> Source:
    """What a run was begun on: `given`, or made again from what its folder says."""
    options = dict(agent.environment["options"])
    if "log" not in options:
        if is_log(given):
            raise RunFolderError(f"{folder} was begun on an environment. Pass that, and not a log.")
        env = load_env(folder, given)
        if env.simulator.is_single and not agent.system.is_single:
            # The run was begun on one lane of several copies, and its counts depend on that.
            recipe = cast(OwnSimulator, env.simulator).recipe
            env = wrap(recipe.kind, recipe.given, **env.origin.options | {"lanes": 2})
            if env.simulator.is_single:
                raise RunFolderError(f"{folder} needs copies. Pass a function that builds them.")
        return source_on(env, agent.start_from)
    if is_log(given):
        return Logged(given)
    if (file := options.pop("log")) is None or given is not None:
        raise RunFolderError("This run was begun on a log. Pass that again, from hamflow.read_log.")
    # A run from before these options took every row as it was.
    return Logged(_read_log(file, {"outliers": "keep", "terminated_by": "state"} | options))


def read_settings(file: Path) -> dict[str, Any]:
    """The keywords in a TOML file."""
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(
            f"Cannot read {file} ({error}). Write it as TOML in UTF-8, with a line such as"
            " discount_rate = 0.5 for each setting."
        ) from error
    if ":" in str(table.get("env")):
        raise SettingError(
            f"{file} names {table['env']}, but reading a file never runs code. Pass that with"
            " --env, or as env in Python."
        )
    return {name.replace("-", "_"): value for name, value in table.items()}


def _read_log(source: Any, settings: dict[str, Any]) -> "Log":
    from hamflow.tables.log_reader import read_with

    return read_with(source, settings)
