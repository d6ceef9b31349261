"""The files of a run: JSON, CSV and safetensors, so that loading one never runs code."""

import csv
import dataclasses
import json
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch

from hamflow import clocks, seeds
from hamflow.actions import Box, Choices
from hamflow.algorithms import ALGORITHMS, System
from hamflow.data import Scales
from hamflow.envs import TimedEnv, make
from hamflow.envs.runaway import Runaway
from hamflow.errors import RunFolderError
from hamflow.training.agent import Agent

FORMAT_VERSION = 1
CONFIG, PROGRESS, SUMMARY = "config.json", "progress.csv", "summary.json"
WEIGHTS = "checkpoints/agent.safetensors"
_CLOCKS = {kind.__name__: kind for kind in (clocks.Regular, clocks.Uniform, clocks.TwoTailed)}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, RuntimeError, safetensors.SafetensorError)


def new_path(name: str) -> Path:
    """A path under runs/ that tells when the run began."""
    return Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}"


def claim(folder: str | Path, *names: str) -> Path:
    """Make `folder`, unless it already holds a run or any of `names`."""
    folder = Path(folder)
    for name in (CONFIG, PROGRESS, SUMMARY, WEIGHTS, *names):
        if (folder / name).exists():
            raise RunFolderError(
                f"{folder} already holds {name}, and a run is never overwritten. Choose another"
                " folder, or delete this one."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunFolderError(f"Cannot make {folder} ({error}). Choose another folder.") from error
    return folder


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` so that a reader finds the whole file or none."""
    _replace(path, (json.dumps(content, indent=2, default=lambda x: x.item()) + "\n").encode())


class RunFolder:
    """Writes one run. Making it claims the folder."""

    def __init__(self, path: str | Path, agent: Agent, env: TimedEnv, update_mode: str) -> None:
        self.path, self.agent = claim(path), agent
        # Of two runs that start at once, only one can create the file.
        (self.path / CONFIG).touch(exist_ok=False)
        config = {
            "format_version": FORMAT_VERSION,
            "versions": {name: version(name) for name in ("hamflow", "torch", "torchrl")},
            "algorithm": agent.algorithm,
            "settings": dataclasses.asdict(agent.settings),
            "chosen": agent.chosen,
            "update_mode": update_mode,
            "system": dataclasses.asdict(agent.system),
            "environment": _describe(env),
        }
        write_json(self.path / CONFIG, config)

    def log(self, row: dict[str, float]) -> None:
        """Add a row to the progress table."""
        with (self.path / PROGRESS).open("a", newline="", encoding="utf-8") as file:
            table = csv.DictWriter(file, list(row))
            if file.tell() == 0:
                table.writeheader()
            table.writerow(row)

    def save_weights(self) -> None:
        """Replace the saved networks with the agent's present ones."""
        weights = {name: each.clone() for name, each in self.agent.model.state_dict().items()}
        (self.path / WEIGHTS).parent.mkdir(exist_ok=True)
        _replace(self.path / WEIGHTS, safetensors.torch.save(weights))

    def finish(self, summary: dict[str, Any]) -> None:
        """Record how the run ended."""
        write_json(self.path / SUMMARY, summary)


def load(folder: str | Path) -> Agent:
    """The agent saved in a run folder."""
    config, file = _read_config(folder), Path(folder) / CONFIG
    try:
        settings = ALGORITHMS[config["algorithm"]](**config["settings"])
        saved, actions = config["system"], config["system"]["actions"]
        system = System(
            saved["observation_size"],
            Box(tuple(actions["low"]), tuple(actions["high"]))
            if "low" in actions
            else Choices(actions["size"]),
            Scales(**saved["scales"]),
            saved["episode_decisions"],
            saved["runaway"] and Runaway(**saved["runaway"]),
        )
        with seeds.seeded(settings.seed, "networks"):
            model = settings.model(system)
        agent = Agent(config["algorithm"], settings, system, model, config["chosen"])
        file = Path(folder) / WEIGHTS
        model.load_state_dict(safetensors.torch.load_file(file))
    except _DAMAGE as error:
        raise _damaged(file, error) from error
    return agent


def load_env(folder: str | Path) -> TimedEnv:
    """The built-in environment that a run was trained on."""
    config = _read_config(folder)
    try:
        saved = config["environment"]
        if saved["name"] is not None and saved["clock"] is not None:
            clock = _CLOCKS[saved["clock"].pop("kind")](**saved["clock"])
            return make(saved["name"], clock=clock, **saved["options"])
    except _DAMAGE as error:
        raise _damaged(Path(folder) / CONFIG, error) from error
    raise RunFolderError(
        f"{folder} was trained with your own equations or clock, and a run folder stores no code."
        " Pass --env module:function, or call hamflow.evaluate(hamflow.load(folder), env)."
    )


def _describe(env: TimedEnv) -> dict[str, Any]:
    kind = type(env.clock)
    clock = {"kind": kind.__name__, **vars(env.clock)} if kind in _CLOCKS.values() else None
    return {"name": env.origin.name, "options": env.origin.options, "clock": clock}


def _read_config(folder: str | Path) -> dict[str, Any]:
    file = Path(folder) / CONFIG
    if not file.is_file():
        inside = sorted(str(found.parent) for found in Path(folder).glob(f"*/{CONFIG}"))
        remedy = f"Pass one of {', '.join(inside)}." if inside else "Pass the folder of a run."
        raise RunFolderError(f"{file} does not exist. {remedy}")
    try:
        config = json.loads(file.read_bytes())
        newer = config["format_version"] > FORMAT_VERSION
    except _DAMAGE as error:
        raise _damaged(file, error) from error
    if newer:
        raise RunFolderError(
            f"{file} has format version {config['format_version']}, and this hamflow reads up to"
            f" {FORMAT_VERSION}. Upgrade hamflow."
        )
    return config


def _damaged(file: Path, error: Exception) -> RunFolderError:
    return RunFolderError(f"{file} is missing or damaged ({error!r}). Restore it from a copy.")


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(content)
    partial.replace(path)
