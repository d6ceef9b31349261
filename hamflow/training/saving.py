"""An agent on disk: config.json and its weights. Loading them runs no code."""

import dataclasses
import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hamflow import clocks, seeds
from hamflow.actions import ActionSet, Box, Choices
from hamflow.algorithms import ALGORITHMS, System
from hamflow.data import Scales
from hamflow.envs import TimedEnv, make
from hamflow.envs.opening import EnvLike, open_env
from hamflow.envs.runaway import Runaway
from hamflow.errors import RunFolderError, SettingError
from hamflow.layouts import Entry, Layout
from hamflow.modules.own import Networks, NetworksLike
from hamflow.training import archive
from hamflow.training.agent import Agent
from hamflow.training.format_1 import FIRST_FORMS, upgraded
from hamflow.training.verdict import Verdict

if TYPE_CHECKING:
    from hamflow.tables import Log

FORMAT_VERSION = 2
CONFIG, SUMMARY, WEIGHTS = "config.json", "summary.json", "checkpoints/agent.safetensors"
_CLOCKS = {kind.__name__: kind for kind in (clocks.Regular, clocks.Uniform, clocks.TwoTailed)}


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` so that a reader finds the whole file or none."""
    text = json.dumps(content, indent=2, default=lambda x: x.item()) + "\n"
    archive.replace(path, lambda partial: partial.write_text(text, encoding="utf-8"))


def write_config(folder: Path, agent: Agent, **more: Any) -> None:
    config = {
        "format_version": FORMAT_VERSION,
        "versions": {name: version(name) for name in ("hamflow", "torch", "torchrl")},
        "algorithm": agent.algorithm,
        "first_form": type(agent.settings) in FIRST_FORMS.values(),
        "settings": dataclasses.asdict(agent.settings),
        "chosen": agent.chosen,
        "continued": agent.continued,
        "own_networks": agent.networks.names,
        "system": dataclasses.asdict(agent.system),
        "environment": agent.environment,
    }
    write_json(folder / CONFIG, config | more)


def write_weights(folder: Path, agent: Agent) -> None:
    archive.write(folder / WEIGHTS, agent.model.state_dict())


def load(folder: str | Path, networks: NetworksLike = None) -> Agent:
    """The agent saved in a folder. One with your own `networks` needs them again.

    If its run diverged, it says so on the standard error stream, and in `agent.verdict`.
    """
    agent = read_agent(folder, networks)
    agent.verdict = verdict = _read_verdict(Path(folder))
    if verdict and verdict.divergence:
        print(f"{folder}: {verdict.findings[0]}", file=sys.stderr)
    return agent


def _read_verdict(folder: Path) -> Verdict | None:
    """A run has it in its summary, and `agent.save` puts it in the config."""
    file = folder / (SUMMARY if (folder / SUMMARY).exists() else CONFIG)
    with archive.blaming(file):
        content = json.loads(file.read_bytes())
        if content.get("verdict"):
            return Verdict.of(**content["verdict"])
        return Verdict.diverged(content["cause"]) if content.get("status") == "diverged" else None


def read_agent(folder: str | Path, networks: NetworksLike) -> Agent:
    """The networks and the settings in a folder, however its run ended."""
    config, own = read_config(folder), Networks.of(networks)
    with archive.blaming(Path(folder) / CONFIG):
        kinds = FIRST_FORMS if config["first_form"] else ALGORITHMS
        settings = kinds[config["algorithm"]](**config["settings"])
        system, wanted = _system(config["system"]), list(config["own_networks"])
        history = config["chosen"], config["environment"], config["continued"]
    if own.names != wanted:
        raise SettingError(
            f"{folder} was trained with your own networks for {wanted or 'nothing'}, and stores no"
            " code. Pass the same networks as then: networks= or --networks module:function."
        )
    with seeds.seeded(settings.seed, "networks"):
        model = settings.model(system, own)
    weights = archive.read(Path(folder) / WEIGHTS)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        remedy = "Pass the networks that it was trained with" if wanted else "Restore both files"
        raise RunFolderError(
            f"{Path(folder) / WEIGHTS} does not fit the networks of {CONFIG}. {remedy}.\n{error}"
        ) from error
    return Agent(config["algorithm"], settings, system, model, own, *history)


def load_env(folder: str | Path, env: EnvLike | None = None) -> TimedEnv:
    """The environment that a run was trained on, or else `env`, read as that one was."""
    config = read_config(folder)
    with archive.blaming(Path(folder) / CONFIG):
        saved = config["environment"]
        options = dict(saved["options"])
        if (
            env in (None, saved["name"])
            and saved["name"] is not None
            and saved["clock"] is not None
        ):
            clock = _CLOCKS[saved["clock"].pop("kind")](**saved["clock"])
            made = make(saved["name"], clock=clock, **options)
            if made.origin.facts != saved.get("facts", {}):
                raise RunFolderError(
                    f"{options.get('prices')} has changed since {folder} was trained on it. Restore"
                    " it, or name it again: with --prices, or in hamflow.make."
                )
            return made
    if env is None and "log" in options:
        raise RunFolderError(
            f"{folder} was trained on a log, so it has no environment. Pass one: --env, or env= in"
            " Python."
        )
    if env is None:
        raise RunFolderError(
            f"{folder} was trained on your own environment or clock, and stores no code. Pass it"
            " again: --env module:function or its Gymnasium id, or env= in Python."
        )
    return open_env(env, reading_options(saved))


def changed_trading(folder: str | Path, changes: dict[str, Any]) -> TimedEnv:
    """The `trading` task of a run, with other options."""
    saved = read_config(folder)["environment"]
    options = saved["options"] if saved["name"] == "trading" else {}
    if "prices" in changes:
        options = {name: x for name, x in options.items() if name not in ("signal", "market_seed")}
    return make("trading", **options | changes)


def reading_options(environment: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `from_gymnasium` in what `describe` wrote, if it was made by that."""
    options = environment["options"]
    return options if "reward_is" in options and "log" not in options else {}


def describe(env: "TimedEnv | Log") -> dict[str, Any]:
    """What `load_env` needs of an environment, or how a log was read."""
    if not isinstance(env, TimedEnv):
        given = {name: value for name, value in env.options.items() if value is not None}
        # JSON has no infinity.
        given |= {
            "longest_gap": min(env.longest_gap, sys.float_info.max),
            "log": env.options["log"],
        }
        return {"name": None, "options": given, "clock": None, "checksum": env.checksum}
    kind = type(env.clock)
    known = kind in _CLOCKS.values() and not env.simulator.keeps_time
    clock = {"kind": kind.__name__, **vars(env.clock)} if known else None
    facts = {"facts": env.origin.facts} if env.origin.facts else {}
    return {"name": env.origin.name, "options": env.origin.options, "clock": clock} | facts


def read_config(folder: str | Path) -> dict[str, Any]:
    file = Path(folder) / CONFIG
    if not file.is_file():
        inside = sorted(str(found.parent) for found in Path(folder).glob(f"*/{CONFIG}"))
        remedy = f"Pass one of {', '.join(inside)}." if inside else "Pass the folder of a run."
        raise RunFolderError(f"{file} does not exist. {remedy}")
    with archive.blaming(file):
        config = json.loads(file.read_bytes())
        if config["format_version"] > FORMAT_VERSION:
            raise RunFolderError(
                f"{file} has format version {config['format_version']}, and this hamflow reads up"
                f" to {FORMAT_VERSION}. Upgrade hamflow."
            )
        return upgraded(config) if config["format_version"] == 1 else config


def _system(saved: dict[str, Any]) -> System:
    entries = (Entry(**_with_tuples(entry)) for entry in saved["layout"]["entries"])
    actions: ActionSet = (Box if "low" in saved["actions"] else Choices)(
        **_with_tuples(saved["actions"])
    )
    return System(
        Layout(tuple(entries)),
        actions,
        Scales(**_with_tuples(saved["scales"])),
        saved["episode_decisions"],
        saved["runaway"] and Runaway(**_with_tuples(saved["runaway"])),
        saved["most_lanes"],
        saved.get("logged", False),
        saved.get("extrapolates", False),
        saved.get("has_events", False),
        tuple(saved.get("counts", ())),
        saved.get("has_equations", False),
        saved.get("is_fleeting", False),
    )


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
