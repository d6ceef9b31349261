"""The `hamflow` command. Each command imports what it needs, so that help answers at once."""

import argparse
import dataclasses
import importlib
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hamflow
from hamflow.errors import HamflowError, SettingError, require_known

TASK_OPTIONS = {
    "episode_duration": float,
    "states": int,
    "horizon": float,
    "step": float,
    "noise": float,
    "noise_kind": str,
}
"""The arguments of `hamflow.make` that `hamflow train` takes as flags."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="hamflow", description=hamflow.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., None], **options: Any) -> Callable[..., Any]:
        added = commands.add_parser(
            name, help=run.__doc__, description=run.__doc__, allow_abbrev=False, **options
        )
        added.set_defaults(run=run)
        return added.add_argument

    flag = command("compare", _compare)
    flag("--env", default="pendulum", help="lq, pendulum or double-well")
    flag("--states", type=int, help="the number of states of lq")
    flag("--seed", type=int, default=0)
    flag("--decisions", type=int, default=0, help="the budget of each flow")
    flag("--out", help="a new folder; by default one under runs/")

    flag = command("train", _train, add_help=False)
    flag("algorithm", nargs="?")
    flag("--env")
    for option, kind in TASK_OPTIONS.items():
        flag(f"--{option.replace('_', '-')}", type=kind, default=argparse.SUPPRESS)
    flag("--preset")
    flag("--discount-rate", "--discount_rate", type=float)
    flag("--out")

    flag = command("eval", _evaluate)
    flag("folder", help="a run folder")
    flag("--env", help="a task or module:function; by default the one trained on")
    flag("--episodes", type=int, default=20)
    flag("--seed", type=int, default=0)
    flag("--clock", choices=["trained", "regular"], default="trained")
    flag("--json", action="store_true", dest="as_json", help="print JSON")

    flag = command("video", _video)
    flag("folder", metavar="DIR", help="a run folder")
    flag("file", nargs="?", metavar="FILE", help="an .mp4 or a .gif; by default DIR/video.mp4")
    flag("--env", help="a task or module:function; by default the one trained on")
    flag("--seed", type=int, default=0)
    flag("--clock", choices=["trained", "regular"], default="trained")
    flag("--camera", help="one of the task's cameras; by default the tracking one")
    flag("--overwrite", action="store_true", help="replace FILE if it exists")

    flag = command("plot", _plot)
    flag("folders", nargs="+", metavar="DIR", help="run folders; seeds of one setting are pooled")
    flag("--column", default="integrated_return", help="a column of progress.csv")
    flag("--out", default="curves.png")

    known, rest = parser.parse_known_args(arguments)
    flags = vars(known)
    run = flags.pop("run")
    if run is _train:
        flags["settings"] = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        run(**flags)
    except HamflowError as error:
        print(f"hamflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _compare(env: str, states: int | None, **settings: Any) -> None:
    """Learn a task with the hard and the soft flow, and compare both with its exact solution."""
    from hamflow.report.comparison import table
    from hamflow.training.comparison import compare

    print(
        table(compare(env, task_options={} if states is None else {"states": states}, **settings))
    )


def _train(
    algorithm: str | None,
    env: str | None,
    preset: str | None,
    discount_rate: float | None,
    out: str | None,
    settings: list[str],
    **task_options: Any,
) -> None:
    """Train an agent. `hamflow train ALGORITHM --help` lists its settings."""
    usage = "hamflow train ALGORITHM --env NAME|module:function [--preset NAME] [--out DIR]"
    usage += "".join(f" [--{option.replace('_', '-')} X]" for option in TASK_OPTIONS)
    wants_help = bool({"-h", "--help"} & set(settings))
    algorithms = hamflow.algorithms.ALGORITHMS
    if algorithm is None or (env is None and not wants_help):
        message = f"usage: {usage} [SETTINGS]\nALGORITHM is one of: {', '.join(algorithms)}"
        if not wants_help:
            raise SettingError(f"train needs an algorithm and an environment.\n{message}")
        print(message)
        return
    import tyro

    from hamflow.report.files import read_json
    from hamflow.training import run_folder
    from hamflow.training.preparation import starting_settings

    require_known("algorithm", algorithm, algorithms)
    kind = algorithms[algorithm]
    made = None if env is None else _environment(env, **task_options)
    default: Any = tyro.MISSING_NONPROP
    if made is not None and not (wants_help and "discount_rate" not in made.origin.defaults):
        # It is parsed first, because settings cannot be made without it.
        given = {} if discount_rate is None else {"discount_rate": discount_rate}
        default = kind(**starting_settings(kind, made, preset, given))
    chosen = dataclasses.asdict(tyro.cli(kind, args=settings, prog=usage, default=default))
    assert made is not None
    folder = Path(out or run_folder.new_path(algorithm))
    hamflow.train(algorithm, made, out=folder, **chosen)
    summary = read_json(folder / run_folder.SUMMARY)
    print(
        f"integrated_return {summary['integrated_return']:.6g} after {summary['decisions']:,}"
        f" decisions and {summary['wall_seconds']:.0f} s. The run is in {folder}"
    )


def _evaluate(
    folder: str, env: str | None, episodes: int, seed: int, clock: str, as_json: bool
) -> None:
    """Run a saved agent's deterministic policy on the task that it was trained on."""
    agent, made, chosen = _saved_run(folder, env, clock)
    result = hamflow.evaluate(agent, made, episodes, seed, chosen)
    figures = {"integrated_return": result.integrated_return, "reward_sum": result.reward_sum}
    lines = (f"{name} {figure:.6g}" for name, figure in figures.items())
    print(json.dumps(figures) if as_json else "\n".join(lines))


def _video(folder: str, file: str | None, env: str | None, clock: str, **options: Any) -> None:
    """Film one episode of a saved agent's deterministic policy on a DeepMind Control task."""
    agent, made, chosen = _saved_run(folder, env, clock)
    path = Path(folder, "video.mp4") if file is None else Path(file)
    result = hamflow.record(agent, made, path, clock=chosen, **options)
    print(f"integrated_return {result.integrated_return:.6g}. See {path}")


def _plot(folders: list[str], column: str, out: str) -> None:
    """Draw learning curves over seeds, against decisions and wall time."""
    from hamflow.report import curves

    curves.draw([Path(folder) for folder in folders], column, Path(out))
    print(f"See {out}")


def _saved_run(
    folder: str, env: str | None, clock: str
) -> "tuple[hamflow.Agent, hamflow.envs.TimedEnv, hamflow.clocks.Clock | None]":
    """A run's agent, its environment, and the clock that replaces the environment's, if any."""
    from hamflow.training import run_folder

    agent = hamflow.load(folder)
    made = run_folder.load_env(folder) if env is None else _environment(env)
    regular = hamflow.clocks.Regular(made.simulator.regular_duration)
    return agent, made, regular if clock == "regular" else None


def _environment(name: str, **options: Any) -> "hamflow.envs.TimedEnv":
    if ":" not in name:
        return hamflow.make(name, **options)
    if options:
        raise SettingError(f"Only built-in tasks take {', '.join(options)}. Leave that out.")
    module, _, function = name.partition(":")
    sys.path.insert(0, str(Path.cwd()))
    try:
        make_env = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(
            f"Cannot load {name} ({error}). Name a module that Python can import from this folder,"
            " and a function in it that returns an environment."
        ) from error
    env = make_env()
    hamflow.training.preparation.require_env(env)
    return env
