"""`train` and `resume`: the standard way to put an algorithm's parts together."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hamflow.agents.agent import Agent, load
from hamflow.agents.guides import StartFrom
from hamflow.algorithms import Algorithm, Settings
from hamflow.envs.opening import EnvLike
from hamflow.errors import RunFolderError, SettingError
from hamflow.modules.custom import NetworksLike
from hamflow.plumbing import seeds
from hamflow.plumbing.cluster import LOCAL
from hamflow.runs import run_folder
from hamflow.runs.environments import reading_options
from hamflow.runs.record import read_config
from hamflow.runs.run_folder import read_status
from hamflow.runs.writer import require_resumable
from hamflow.training.arguments import gather, saved_source
from hamflow.training.devices import placed, require_device
from hamflow.training.loggers import LoggerLike, require_logger
from hamflow.training.loop import Callback, Probe, fit
from hamflow.training.preparation import prepared
from hamflow.training.sources.base import Source
from hamflow.training.sources.remote import RemoteLanes

if TYPE_CHECKING:
    from hamflow.tables import Log


@seeds.exclusively()
def train(
    algorithm: Algorithm | Agent,
    env: "EnvLike | Log | None" = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    networks: NetworksLike = None,
    start_from: StartFrom | None = None,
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
        algorithm: A name from `hamflow.algorithms.ALGORITHMS`; your own subclass of
            `hamflow.algorithms.Settings`; or an agent, of which a copy is trained further.
        env: The result of `hamflow.make`, `from_sde`, `from_gymnasium` or `from_torchrl`; or a
            task's name; or a function that makes an environment, or its name as `module:function`.
            Or the result of `hamflow.read_log`, for which the budget is `updates`.
        out: The folder to write the run to. Without it, nothing is written.
        config: A TOML file of `settings`, and maybe the name of a task as `env`. Arguments win.
        networks: A function of the numbers of inputs and outputs that returns a `torch.nn.Module`,
            or a dictionary of such functions under "critic" and "actor".
        start_from: A function that returns a new controller of yours, such as a PID. The agent
            learns a correction to it, and keeps that only if it proves better.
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
    usual = None
    if isinstance(algorithm, Agent):
        usual, start_from = (
            reading_options(algorithm.environment),
            start_from or algorithm.start_from,
        )
        if start_from and not algorithm.system.is_guided:
            raise SettingError("This agent was trained without start_from. Leave that out.")
    source, settings = gather(env, config, settings, usual, start_from)
    agent = prepared(algorithm, source, networks, settings)
    watchers = {"probe": probe, "callback": callback, "logger": logger, "progress": progress}
    return _fit(agent, source, place, ray, out=out, **watchers)


@seeds.exclusively()
def resume(
    folder: str | Path,
    env: "EnvLike | Log | None" = None,
    *,
    networks: NetworksLike = None,
    algorithm: type[Settings] | None = None,
    start_from: StartFrom | None = None,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
    device: str | torch.device | None = None,
    ray: str | None = None,
) -> Agent:
    """Take a run from its last checkpoint to its end. A finished one is only loaded.

    A folder stores no code, so your own `env`, `networks`, `algorithm` and `start_from` are passed
    again. The other arguments are those of `train`; `device` is by default the one it began on.
    """
    agent, folder = load(folder, networks, algorithm, start_from), Path(folder)
    if read_status(folder) == "finished":
        return agent
    require_resumable(folder)
    config = read_config(folder)
    place = require_device(device or config.get("device", "cpu"))
    if not config.get("standard_parts"):
        raise RunFolderError(
            f"{folder} was begun by a recipe, whose parts may not be the standard ones. Run that"
            " recipe again with the same settings, and have it call fit with resume=True."
        )
    source = saved_source(folder, agent, env)
    watchers = {"probe": probe, "callback": callback, "logger": logger, "progress": progress}
    return _fit(agent, source, place, ray, out=folder, resume=True, **watchers)


def _fit(
    agent: Agent, source: Source, device: torch.device, ray: str | None, **options: Any
) -> Agent:
    """Train with the algorithm's own collector, replay and loss."""
    settings = agent.settings
    if settings.collectors and source.env is not None:
        source = RemoteLanes(source.env, ray or LOCAL)
    elif ray is not None:
        raise SettingError("ray says where collectors run. Pass how many as collectors.")
    with placed(agent, device):
        replay, loss = settings.replay(), settings.loss(agent.model, agent.system)
        return fit(agent, source, replay, loss, is_standard=True, **options)
