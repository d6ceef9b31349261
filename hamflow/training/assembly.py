"""The standard way to put an algorithm's parts together."""

import sys
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hamflow.envs import TimedEnv
from hamflow.envs.opening import OWN_OPTIONS, TASK_OPTIONS, EnvLike, open_env
from hamflow.errors import RunFolderError, SettingError
from hamflow.modules.own import NetworksLike
from hamflow.training import run_folder
from hamflow.training.agent import Agent
from hamflow.training.cluster import LOCAL
from hamflow.training.devices import placed, require_device
from hamflow.training.keeper import is_finished, require_resumable
from hamflow.training.loggers import LoggerLike, require_logger
from hamflow.training.loop import Callback, Probe, fit
from hamflow.training.offline import agent_for_log
from hamflow.training.preparation import continued_agent, new_agent
from hamflow.training.remote import RemoteLanes
from hamflow.training.saving import load, load_env, read_config, reading_options
from hamflow.training.sources import Lanes, Logged, Source

if TYPE_CHECKING:
    from typing import TypeIs

    from hamflow.tables import Log


def train(
    algorithm: str | Agent,
    env: "EnvLike | Log | None" = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    networks: NetworksLike = None,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
    device: str | torch.device = "cpu",
    ray: str | None = None,
    **settings: Any,
) -> Agent:
    """Train an agent on copies of `env`, or on a log.

    Args:
        algorithm: A name from `hamflow.algorithms.ALGORITHMS`, or an agent, of which a copy is
            trained further.
        env: The result of `hamflow.make`, `from_sde`, `from_gymnasium` or `from_torchrl`; or a
            task's name; or a function that makes an environment, or its name as `module:function`.
            Or the result of `hamflow.read_log`, for which the budget is `updates`.
        out: The folder to write the run to. Without it, nothing is written.
        config: A TOML file of `settings`, and maybe the name of a task as `env`. Arguments win.
        networks: A function of the numbers of inputs and outputs that returns a `torch.nn.Module`,
            or a dictionary of such functions under "critic" and "actor".
        probe: A function of the agent whose results are added to each row of progress.csv.
        callback: A function of the agent and each new row. Returning True stops the run.
        logger: "tensorboard", "wandb" or a TorchRL logger, which gets the rows too.
        progress: Whether to show a bar on a terminal, or elsewhere a line now and then, and a
            verdict that is ok. A failed one is always shown.
        device: Where to train: "cpu", or a GPU such as "cuda". The agent returns on the processor.
        ray: The address of the Ray cluster for the setting `collectors`. Without it, a Ray starts
            on this machine.
        **settings: Fields of the algorithm's settings, such as `discount_rate` and `decisions`;
            `preset`, the name of a group of them; and the options of an `env` that is not yet
            made, such as `reward_is`. In place of `env`, `log` names a file to be read with the
            options of `read_log`.
    """
    if out is not None:
        run_folder.require_free(out)
    require_logger(logger, out)
    place = require_device(device)
    usual = reading_options(algorithm.environment) if isinstance(algorithm, Agent) else None
    made, settings = gather(env, config, settings, usual)
    if isinstance(algorithm, Agent) and networks is not None:
        raise SettingError("A trained agent keeps its networks. Leave networks out.")
    if not isinstance(made, TimedEnv):
        agent = agent_for_log(algorithm, made, networks, **settings)
    elif isinstance(algorithm, Agent):
        agent = continued_agent(algorithm, made, **settings)
    else:
        agent = new_agent(algorithm, made, networks=networks, **settings)
    watchers = {"probe": probe, "callback": callback, "logger": logger, "progress": progress}
    return _fit(agent, made, place, ray, out=out, **watchers)


def resume(
    folder: str | Path,
    env: "EnvLike | Log | None" = None,
    *,
    networks: NetworksLike = None,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
    device: str | torch.device | None = None,
    ray: str | None = None,
) -> Agent:
    """Take a run from its last checkpoint to its end. A finished one is only loaded.

    A folder stores no code, so your own `env` and `networks` are passed again. The other arguments
    are those of `train`, and `device` is by default the one that the run began on.
    """
    agent, folder = load(folder, networks), Path(folder)
    if is_finished(folder):
        return agent
    require_resumable(folder)
    config = read_config(folder)
    place = require_device(device or config.get("device", "cpu"))
    if not config.get("standard_parts"):
        raise RunFolderError(
            f"{folder} was begun by a recipe, whose parts may not be the standard ones. Run that"
            " recipe again with the same settings, and have it call fit with resume=True."
        )
    made: TimedEnv | Log
    if "log" in agent.environment["options"]:
        made = _saved_log(agent, env)
    elif is_log(env):
        raise RunFolderError(f"{folder} was begun on an environment. Pass that, and not a log.")
    else:
        made = load_env(folder, env)
    watchers = {"probe": probe, "callback": callback, "logger": logger, "progress": progress}
    return _fit(agent, made, place, ray, out=folder, resume=True, **watchers)


def gather(
    env: "EnvLike | Log | None",
    config: str | Path | None,
    given: dict[str, Any],
    usual: dict[str, Any] | None = None,
) -> "tuple[TimedEnv | Log, dict[str, Any]]":
    """The environment and the settings that `train`'s arguments and its config file ask for."""
    settings = (read_settings(Path(config)) if config else {}) | given
    named = settings.pop("env", None)
    if (source := settings.pop("log", None)) is not None:
        if env is not None or named is not None:
            raise SettingError("A run takes an environment or a log. Train on one after the other.")
        env = source if is_log(source) else _read_log(source, settings)
    if is_log(env):
        return env, settings
    if env is None and named is None:
        raise SettingError("Training needs an environment or a log. Pass env, or --env or --log.")
    options = {name: settings.pop(name) for name in {*TASK_OPTIONS, *OWN_OPTIONS} & settings.keys()}
    return open_env(named if env is None else env, usual, **options), settings


def is_log(source: object) -> "TypeIs[Log]":
    """Whether `source` is a result of `read_log`."""
    # The readers take half a second to import, and no log exists before they have been.
    return "hamflow.tables" in sys.modules and isinstance(source, sys.modules["hamflow.tables"].Log)


def _read_log(source: Any, settings: dict[str, Any]) -> "Log":
    from hamflow.tables.log_reader import read_with

    return read_with(source, settings)


def _saved_log(agent: Agent, given: object) -> "Log":
    """The log that a run was begun on: `given`, or read again from its file."""
    if is_log(given):
        return given
    options = dict(agent.environment["options"])
    if (file := options.pop("log")) is None or given is not None:
        raise RunFolderError("This run was begun on a log. Pass that again, from hamflow.read_log.")
    return _read_log(file, options)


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


def _fit(
    agent: Agent,
    env: "TimedEnv | Log",
    device: torch.device,
    ray: str | None = None,
    **options: Any,
) -> Agent:
    settings = agent.settings
    if ray is not None and not settings.collectors:
        raise SettingError("ray says where collectors run. Pass how many as collectors.")
    with placed(agent, device):
        replay, loss = settings.replay(), settings.loss(agent.model, agent.system)
        source: Source
        if not isinstance(env, TimedEnv):
            source = Logged(env)
        elif settings.collectors:
            source = RemoteLanes(agent, env, ray or LOCAL)
        else:
            source = Lanes.of(agent, env)
        return fit(agent, source, replay, loss, is_standard=True, **options)
