"""The commands that check, compare, evaluate and export. Their docstrings are their help."""

import json
import math
from pathlib import Path
from typing import Any

import hamflow
from hamflow.cli.baselines import baseline_of
from hamflow.errors import require_count

CODE = ("networks", "algorithm", "start_from")


def compare(env: str, states: int | None, **settings: Any) -> None:
    """Learn a task with the hard and the soft flow, and compare both with its exact solution."""
    from hamflow.report.comparison import table

    options = {} if states is None else {"states": states}
    print(table(hamflow.compare(env, task_options=options, **settings)))


def check_env(env: str, **options: Any) -> int:
    """Look for faults in your environment that would silently spoil learning."""
    findings = hamflow.check_env(env, **options)
    for finding in findings:
        print(finding)
    problems = sum(finding.is_problem for finding in findings)
    print(f"{problems or 'No'} problem{'s' * (problems != 1)} found.")
    return int(problems > 0)


def check_log(log: list[str], **options: Any) -> int:
    """Read a log as training would. Report its ranges, outliers, gaps and variety of actions."""
    from hamflow.tables.log_reader import read_with

    refuses = options.get("outliers", "refuse") == "refuse"
    read = read_with(log, options | {"quiet": True} | ({"outliers": "drop"} if refuses else {}))
    print(read.report())
    if refuses and read.faults:
        print("Training refuses those outliers and jumps. Correct them, or pass --outliers.")
    return int(refuses and read.faults > 0)


def evaluate(
    episodes: int,
    seed: int,
    discount_rate: float | None,
    as_json: bool,
    residual: bool,
    baseline: str | None,
    plot: str | None,
    **run: Any,
) -> None:
    """Run a saved agent's deterministic policy on the task that it was trained on."""
    drawing = {name: run.pop(name) for name in ("episode", "columns", "overwrite")}
    if plot is not None:
        from hamflow.report.trajectories import require_writable

        require_writable(Path(plot), drawing["overwrite"])
        require_count("episode", drawing["episode"], least=0, most=max(0, episodes - 1))
    agent, made, clock = _saved_run(**run)
    rival, label = baseline_of(agent, baseline, or_rival=plot is not None)
    result = hamflow.evaluate(agent, made, episodes, seed, clock, discount_rate)
    other = None if rival is None else hamflow.evaluate(rival, made, episodes, seed, clock)
    names = ["integrated_return", "standard_error", "discounted_return"]
    names += ["discounted_standard_error", "reward_sum"]
    figures = {name: getattr(result, name) for name in names}
    figures |= {} if result.cost_rate is None else {"cost_rate": result.cost_rate}
    if other is not None:
        figures["baseline_return"] = other.integrated_return
        figures |= {} if other.cost_rate is None else {"baseline_cost_rate": other.cost_rate}
    if residual:
        found = hamflow.hjb_residual(agent, made, seed=seed)
        figures["hjb_residual"] = found.rms
        figures |= {} if found.terminal_rms is None else {"terminal_residual": found.terminal_rms}
    lines = (f"{name} {figure:.6g}" for name, figure in figures.items())
    # JSON has no NaN, which is the standard error of a single episode.
    plain = {name: None if math.isnan(figure) else figure for name, figure in figures.items()}
    print(json.dumps(plain) if as_json else "\n".join(lines))
    if plot is not None:
        hamflow.plot_trajectories(result, plot, other, labels=("agent", label), **drawing)


def backtest(folder: str, period: str, seed: int, plot: str | None, **changes: Any) -> None:
    """Trade a saved agent through the test period of its prices, beside buying and holding."""
    from hamflow.report import equity
    from hamflow.runs.environments import changed_trading, load_env

    agent = hamflow.load(folder, **own_code(changes))
    changes = {name: value for name, value in changes.items() if value is not None}
    made = changed_trading(folder, changes) if changes else load_env(folder)
    print(result := hamflow.backtest(agent, made, period, seed))
    if plot is not None:
        equity.draw(result, f"{Path(folder).name}: the {period} period", Path(plot))


def export(folder: str, file: str, overwrite: bool, **code: str | None) -> None:
    """Write a saved agent's policy as ONNX or for torch.export, and check the file."""
    from hamflow.agents.exporting import signature

    agent = hamflow.load(folder, **own_code(code))
    hamflow.export(agent, file, overwrite=overwrite)
    inputs, outputs = signature(agent)
    shapes = (f"{name} {['rows', *shape]}" for name, shape in inputs.items())
    told = f"{file} takes float32 {', '.join(shapes)} and returns {', '.join(outputs)}."
    print(told.replace("'rows'", "rows"))


def video(file: str | None, seed: int, camera: str | None, overwrite: bool, **run: Any) -> None:
    """Film one episode of a saved agent's deterministic policy on a DeepMind Control task."""
    agent, made, chosen = _saved_run(**run)
    path = Path(run["folder"], "video.mp4") if file is None else Path(file)
    result = hamflow.record(agent, made, path, seed, chosen, camera=camera, overwrite=overwrite)
    print(f"integrated_return {result.integrated_return:.6g}. See {path}")


def plot(folders: list[str], column: str | None, out: str) -> None:
    """Draw learning curves over seeds, against decisions and wall time."""
    from hamflow.report import curves

    curves.draw([Path(folder) for folder in folders], column, Path(out))
    print(f"See {out}")


def own_code(flags: dict[str, Any]) -> dict[str, Any]:
    """Take the flags that name the user's code out of `flags`, and return that code as keywords."""
    from hamflow.envs.opening import named_object

    return {keyword: (name := flags.pop(keyword, None)) and named_object(name) for keyword in CODE}


def _saved_run(
    folder: str, env: str | None, clock: str, **code: str | None
) -> "tuple[hamflow.Agent, hamflow.envs.TimedEnv, hamflow.clocks.Clock | None]":
    """A run's agent, its environment, and the clock that replaces the environment's, if any."""
    from hamflow.runs.environments import load_env

    agent, made = hamflow.load(folder, **own_code(code)), load_env(folder, env)
    regular = hamflow.clocks.Regular(made.simulator.regular_duration)
    return agent, made, regular if clock == "regular" else None
