"""The commands that train."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hamflow
from hamflow.cli.commands import CODE, own_code
from hamflow.cli.estimates import usual_log_options
from hamflow.cli.settings import parse_settings, settings_parser
from hamflow.errors import SettingError

OF_TRAINING = ("networks", "start_from")
LISTS = ("time", "observation", "action", "next_observation", "assets", "action_low", "action_high")
"""The options whose one value is a list."""


def train(start: str | None, words: list[str], usage: str, others: list[str], **flags: Any) -> None:
    """Train an agent. `hamflow train ALGORITHM --help` lists its settings."""
    if flags.pop("help", False):
        print(usage)
        if start is not None:
            _describe(start, flags)
        return
    if start is None or not ({"env", "log", "config"} & flags.keys() or Path(start).is_dir()):
        raise SettingError(f"train needs an algorithm, and an environment or a log.\n{usage}")
    from hamflow.algorithms import ALGORITHMS, kind_of
    from hamflow.runs import run_folder

    again = _again(flags if Path(start).is_dir() else flags | {"algorithm": start})
    code = own_code(flags)
    first: Any
    if start not in ALGORITHMS and Path(start).is_dir():
        first = hamflow.load(start, **code)
        kind, name, flags = type(first.settings), first.algorithm, _further(start, first, flags)
    else:
        first, flags = _algorithm(start), flags | {name: code[name] for name in OF_TRAINING}
        kind, name = kind_of(first), start.rpartition(":")[2]
    flags |= parse_settings(kind, words, others)
    folder = Path(flags.pop("out", None) or run_folder.new_path(name))
    with _reporting(folder, again):
        hamflow.train(first, out=folder, **flags)


def resume(folder: str, **flags: Any) -> None:
    """Take an interrupted run from its last checkpoint to its end."""
    with _reporting(Path(folder), _again(flags)):
        code = own_code(flags)
        hamflow.resume(folder, **code, **flags)


def sweep(algorithms: list[str], words: list[str], others: list[str], **flags: Any) -> None:
    """Train over seeds and settings, and rank them. Run it again to go on with a sweep."""
    from hamflow.algorithms import kind_of
    from hamflow.report import ranking

    kinds = [_algorithm(name) for name in algorithms]
    flags |= parse_settings(kind_of(kinds[0]), words, others, several=True)
    code = own_code(flags)
    flags |= {name: code[name] for name in OF_TRAINING if code[name]}
    tried = [
        name for name, x in flags.items() if isinstance(x, list) and name not in (*LISTS, "seeds")
    ]
    vary = {name: flags.pop(name) for name in tried if len(flags[name]) > 1}
    flags |= {name: flags[name][0] for name in tried if name not in vary}
    print(ranking.table(hamflow.sweep(kinds, vary=vary, **flags)))
    print(f"See {ranking.TABLE} and {ranking.PLOT} in {flags['out']}")


def _algorithm(name: str) -> Any:
    return own_code({"algorithm": name})["algorithm"] if ":" in name else name


def _describe(start: str, flags: dict[str, Any]) -> None:
    """Print the settings, with the defaults of a built-in task if one is named."""
    from hamflow.algorithms import ALGORITHMS, kind_of
    from hamflow.training.defaults import starting_settings

    is_run = start not in ALGORITHMS and Path(start).is_dir()
    code = own_code(dict(flags))
    kind = type(hamflow.load(start, **code).settings) if is_run else kind_of(_algorithm(start))
    shown = {}
    if ":" not in (name := flags.get("env", ":")) and "reward_is" not in flags:
        shown = starting_settings(kind, hamflow.make(name), flags.get("preset"), {})
    settings_parser(kind, shown).print_help()


def _further(folder: str, agent: "hamflow.Agent", flags: dict[str, Any]) -> dict[str, Any]:
    """`flags`, with what a run was trained on wherever they name nothing else."""
    from hamflow.envs.opening import TASK_OPTIONS
    from hamflow.runs.environments import changed_trading, load_env

    if "log" in flags:
        return usual_log_options(agent) | flags
    if "env" in flags:
        return flags
    if agent.environment["name"] == "trading" and flags.keys() & {*TASK_OPTIONS}:
        changes = {name: flags.pop(name) for name in TASK_OPTIONS if name in flags}
        return flags | {"env": changed_trading(folder, changes)}
    return flags | {"env": load_env(folder)}


def _again(flags: dict[str, Any]) -> list[str]:
    """The flags that name the user's code and cluster, which a run folder does not hold."""
    names = [name for name in ("env", *CODE) if ":" in (flags.get(name) or "")]
    names += ["ray"] if flags.get("ray") else []
    return [word for name in names for word in (f"--{name.replace('_', '-')}", flags[name])]


@contextmanager
def _reporting(folder: Path, again: list[str]) -> Iterator[None]:
    """Say how the run ended, or how to go on with it."""
    from hamflow.plumbing.files import read_json
    from hamflow.runs import run_folder

    try:
        yield
    except KeyboardInterrupt:
        if (folder / run_folder.STATE).exists():
            join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
            command = join(["hamflow", "resume", str(folder), *again])
            print(f"\nInterrupted. Go on with: {command}", file=sys.stderr)
        raise
    summary = read_json(folder / run_folder.SUMMARY)
    if "updates" not in summary:
        print(f"The run diverged before its first evaluation. It is in {folder}")
        return
    from_log = "logged_value" in summary
    shown = "logged_value" if from_log else "integrated_return"
    figures = f"{shown} {summary[shown]:.6g}"
    if (verdict := summary.get("verdict")) and verdict["restored_from"] is not None:
        # The last row is of a policy that the folder no longer holds.
        figures = f"integrated_return {verdict['integrated_return']:.6g} from an earlier policy,"
    if verdict and verdict["is_improved"] is False and verdict["start_return"] is not None:
        figures = f"integrated_return {verdict['start_return']:.6g} from your own controller,"
    if from_log and verdict and verdict.get("logged_return") is not None:
        figures = "An imitation of the log,"
        if verdict["is_improved"]:
            figures = f"discounted_return {verdict['discounted_return']:.6g}"
    work = "updates" if from_log else "decisions"
    print(
        f"{figures} after {summary[work]:,} {work} and {summary['wall_seconds']:.0f} s. The run is"
        f" in {folder}"
    )
