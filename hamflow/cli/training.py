"""The commands that train."""

import dataclasses
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hamflow
from hamflow.cli.commands import own_networks
from hamflow.errors import SettingError, require_known

OF_ONE_LOG = ("action_low", "action_high", "longest_gap")
"""The options that a newer log does not take over, because they may follow from the rows."""


def train(
    algorithm: str | None, settings: list[str], usage: str, own_flags: list[str], **flags: Any
) -> None:
    """Train an agent. `hamflow train ALGORITHM --help` lists its settings."""
    wants_help = flags.pop("help", False)
    if wants_help:
        print(usage)
        if algorithm is None:
            return
    if algorithm is None or not (
        wants_help or {"env", "log", "config"} & flags.keys() or _is_run(algorithm)
    ):
        raise SettingError(f"train needs an algorithm, and an environment or a log.\n{usage}")
    import tyro

    from hamflow.envs.opening import TASK_OPTIONS
    from hamflow.training import assembly, offline, preparation, run_folder, saving

    out, logger, env, config, networks = (
        flags.pop(name, None) for name in ("out", "logger", "env", "config", "networks")
    )
    place = {name: flags.pop(name) for name in ("device", "ray") if name in flags}
    again = _again(env, networks, place.get("ray"))
    start: str | hamflow.Agent = algorithm
    networks, usual = own_networks(networks), None
    if algorithm not in hamflow.algorithms.ALGORITHMS and _is_run(algorithm):
        start, networks = hamflow.load(algorithm, networks), None
        before = start.environment
        if "log" in flags and "log" in before["options"]:
            flags = {k: v for k, v in before["options"].items() if k not in OF_ONE_LOG} | flags
        elif before["name"] == "trading" and env is None and flags.keys() & {*TASK_OPTIONS}:
            changes = {name: flags.pop(name) for name in TASK_OPTIONS if name in flags}
            env = saving.changed_trading(algorithm, changes)
        elif "log" not in flags:
            env = env or saving.load_env(algorithm)
        algorithm, usual = start.algorithm, saving.reading_options(start.environment)
    require_known("algorithm", algorithm, hamflow.algorithms.ALGORITHMS)
    kind = (
        hamflow.algorithms.ALGORITHMS[algorithm] if isinstance(start, str) else type(start.settings)
    )
    _require_known_flags(settings, kind, own_flags)
    if wants_help and not (isinstance(env, str) and ":" not in env and "reward_is" not in flags):
        tyro.cli(kind, args=["--help"], prog=f"hamflow train {algorithm}")

    made, given = assembly.gather(env, config, flags, usual)
    preset = given.pop("preset", None)
    given = preparation.checked_settings(start, given)
    if not isinstance(made, hamflow.envs.TimedEnv):
        default = offline.log_settings(start, given | {"preset": preset})
    elif isinstance(start, str):
        default = kind(**preparation.starting_settings(kind, made, preset, given))
    elif preset is None:
        default = kind(**preparation.continued_settings(start, given))
    else:
        raise SettingError("A trained agent keeps its preset. Leave that out.")
    arguments = ["--help"] if wants_help else settings
    chosen = tyro.cli(kind, args=arguments, prog=f"hamflow train {algorithm}", default=default)
    folder = Path(out or run_folder.new_path(algorithm))
    with _reporting(folder, again):
        hamflow.train(
            start,
            made,
            out=folder,
            networks=networks,
            logger=logger,
            **place,
            **dataclasses.asdict(chosen),
        )


def resume(
    folder: str, env: str | None, networks: str | None, ray: str | None, **options: Any
) -> None:
    """Take an interrupted run from its last checkpoint to its end."""
    with _reporting(Path(folder), _again(env, networks, ray)):
        hamflow.resume(folder, env, networks=own_networks(networks), ray=ray, **options)


def _is_run(name: str) -> bool:
    return Path(name).is_dir()


def _again(env: str | None, networks: str | None, ray: str | None) -> list[str]:
    """The flags that name the user's code and cluster, which a run folder does not hold."""
    named = {"--env": env, "--networks": networks}
    code = [word for flag, name in named.items() if name and ":" in name for word in (flag, name)]
    return code + (["--ray", ray] if ray else [])


def _require_known_flags(arguments: list[str], kind: Any, own_flags: list[str]) -> None:
    known = [f"--{field.name.replace('_', '-')}" for field in dataclasses.fields(kind)]
    for argument in arguments:
        if argument.startswith("--"):
            name = argument.partition("=")[0].replace("_", "-").replace("--no-", "--")
            require_known("flag", name, dict.fromkeys(known + own_flags))


@contextmanager
def _reporting(folder: Path, again: list[str]) -> Iterator[None]:
    """Say how the run ended, or how to go on with it."""
    from hamflow.report.files import read_json
    from hamflow.training import run_folder

    try:
        yield
    except KeyboardInterrupt:
        if (folder / run_folder.STATE).exists():
            command = shlex.join(["hamflow", "resume", str(folder), *again])
            print(f"\nInterrupted. Go on with: {command}", file=sys.stderr)
        raise
    summary = read_json(folder / run_folder.SUMMARY)
    from_log = "policy_value" in summary
    shown = ("logged_value", "policy_value") if from_log else ("integrated_return",)
    figures = ", ".join(f"{name} {summary[name]:.6g}" for name in shown)
    if (verdict := summary.get("verdict")) and verdict["restored_from"] is not None:
        # The last row is of a policy that the folder no longer holds.
        figures = f"integrated_return {verdict['integrated_return']:.6g} from an earlier policy,"
    work = "updates" if from_log else "decisions"
    print(
        f"{figures} after {summary[work]:,} {work} and {summary['wall_seconds']:.0f} s. The run is"
        f" in {folder}"
    )
