"""The standard way to put an algorithm's parts together."""

import tomllib
from pathlib import Path
from typing import Any

from torchrl.collectors import Collector

from hamflow import seeds
from hamflow.envs import TimedEnv
from hamflow.envs.opening import OWN_OPTIONS, TASK_OPTIONS, EnvLike, open_env
from hamflow.errors import RunFolderError, SettingError
from hamflow.modules.own import NetworksLike
from hamflow.training import run_folder
from hamflow.training.agent import Agent
from hamflow.training.keeper import is_finished, require_resumable
from hamflow.training.loggers import LoggerLike, require_logger
from hamflow.training.loop import Callback, Probe, fit
from hamflow.training.preparation import continued_agent, new_agent, training_lanes
from hamflow.training.saving import load, load_env, read_config, reading_options


def train(
    algorithm: str | Agent,
    env: EnvLike | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    networks: NetworksLike = None,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """Train an agent on copies of `env`.

    Args:
        algorithm: A name from `hamflow.algorithms.ALGORITHMS`, or an agent, of which a copy is
            trained further.
        env: The result of `hamflow.make`, `from_sde`, `from_gymnasium` or `from_torchrl`; or a
            task's name; or a function that makes an environment, or its name as `module:function`.
        out: The folder to write the run to. Without it, nothing is written.
        config: A TOML file of `settings`, and maybe the name of a task as `env`. Arguments win.
        networks: A function of the numbers of inputs and outputs that returns a `torch.nn.Module`,
            or a dictionary of such functions under "critic" and "actor".
        probe: A function of the agent whose results are added to each row of progress.csv.
        callback: A function of the agent and each new row. Returning True stops the run.
        logger: "tensorboard", "wandb" or a TorchRL logger, which gets the rows too.
        progress: Whether to show a progress bar on a terminal.
        **settings: Fields of the algorithm's settings, such as `discount_rate` and `decisions`;
            `preset`, the name of a group of them; and the options of an `env` that is not yet
            made, such as `reward_is`.
    """
    if out is not None:
        run_folder.require_free(out)
    require_logger(logger, out)
    usual = reading_options(algorithm.environment) if isinstance(algorithm, Agent) else None
    made, settings = gather(env, config, settings, usual)
    if not isinstance(algorithm, Agent):
        agent = new_agent(algorithm, made, networks=networks, **settings)
    elif networks is None:
        agent = continued_agent(algorithm, made, **settings)
    else:
        raise SettingError("A trained agent keeps its networks. Leave networks out.")
    return _fit(
        agent, made, out=out, probe=probe, callback=callback, logger=logger, progress=progress
    )


def resume(
    folder: str | Path,
    env: EnvLike | None = None,
    *,
    networks: NetworksLike = None,
    probe: Probe | None = None,
    callback: Callback | None = None,
    logger: LoggerLike = None,
    progress: bool = True,
) -> Agent:
    """Take a run from its last checkpoint to its end. A finished one is only loaded.

    A folder stores no code, so your own `env` and `networks` are passed again. The other arguments
    are those of `train`.
    """
    agent, folder = load(folder, networks), Path(folder)
    if is_finished(folder):
        return agent
    require_resumable(folder)
    if not read_config(folder).get("standard_parts"):
        raise RunFolderError(
            f"{folder} was begun by a recipe, whose parts may not be the standard ones. Run that"
            " recipe again with the same settings, and have it call fit with resume=True."
        )
    made = load_env(folder, env)
    watchers = {"probe": probe, "callback": callback, "logger": logger, "progress": progress}
    return _fit(agent, made, out=folder, resume=True, **watchers)


def gather(
    env: EnvLike | None,
    config: str | Path | None,
    given: dict[str, Any],
    usual: dict[str, Any] | None = None,
) -> tuple[TimedEnv, dict[str, Any]]:
    """The environment and the settings that `train`'s arguments and its config file ask for."""
    settings = (_read_settings(Path(config)) if config else {}) | given
    named = settings.pop("env", None)
    if env is None and named is None:
        raise SettingError("Training needs an environment. Pass env, or --env on the command line.")
    options = {name: settings.pop(name) for name in {*TASK_OPTIONS, *OWN_OPTIONS} & settings.keys()}
    return open_env(named if env is None else env, usual, **options), settings


def _read_settings(file: Path) -> dict[str, Any]:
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


def _fit(agent: Agent, env: TimedEnv, **options: Any) -> Agent:
    settings = agent.settings
    # Making a collector tries the policy, which draws random numbers.
    with seeds.seeded(settings.seed, "collector"):
        collector = Collector(
            training_lanes(agent, env),
            settings.explorer(agent.model),
            frames_per_batch=settings.decisions_per_round,
            total_frames=settings.total_decisions,
            track_traj_ids=False,
            auto_register_policy_transforms=False,
        )
    loss = settings.loss(agent.model, agent.system)
    return fit(agent, collector, settings.replay(), loss, is_standard=True, **options)
