"""The small-step, high-noise study: the tables and the four figures of docs/small-steps.md.

    python recipes/benchmarks/small_steps.py [--table] [PATTERN ...]

Patterns such as "study Pendulum-v1 hard *" choose among the jobs. Two run at a time, each on one
core. It resumes where it stopped, and --table only prints and draws. Defaults were chosen on seeds
0 to 2.
"""

import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import plotting
import torch
from ledger import Ledger, Row, markdown

import hamflow
from hamflow.envs.gym_tasks import GYM_TASKS
from hamflow.report.files import read_progress

SEEDS = (3, 4, 5)
SETTINGS = ("usual", "hard")
METHODS = {
    "ct_ddpg": ("ct_ddpg", {}),
    "ct_ddpg/paper": ("ct_ddpg", {"preset": "paper"}),
    "dau": ("dau", {}),
    "q_learning": ("q_learning", {}),
    "q_learning/multi-step": ("q_learning", {"window": "auto"}),
    "ct_sac": ("ct_sac", {"window": "auto"}),
    "ddpg": ("ddpg", {}),
    "ddpg/multi-step": ("ddpg", {"window": "auto"}),
    "sac": ("sac", {"window": 0}),
    "sac/multi-step": ("sac", {"window": "auto"}),
}
DISCRETE = ("ddpg", "ddpg/multi-step", "sac", "sac/multi-step")
STEPS, WINDOW_STEPS, HOLDS = (0.05, 0.02, 0.005, 0.002), (0.05, 0.01, 0.002), (1, 3, 10, 30, 100)


def environment(name: str, setting: str) -> hamflow.envs.TimedEnv:
    """The two settings have the same noise, so they differ by the step alone."""
    task = GYM_TASKS[name]
    step = task.usual_step if setting == "usual" else task.small_step
    return hamflow.make(name, step=step, noise=task.hard_noise)


def run(algorithm: str, env: hamflow.envs.TimedEnv, seed: int, **settings) -> Row:
    torch.set_num_threads(1)
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        agent = hamflow.train(algorithm, env, seed=seed, out=folder, progress=False, **settings)
        seconds, progress = time.perf_counter() - started, read_progress(Path(folder))
    curve = zip(progress["wall_seconds"], progress["integrated_return"], strict=True)
    # The last row is the final policy's, over 20 episodes of a stream that training never uses.
    row = {"return": progress["integrated_return"][-1], "seconds": seconds}
    row |= {"updates": agent.settings.updates, "curve": np.round(list(curve), 2).tolist()}
    if "noise_to_signal" in progress:
        row["noise_to_signal"] = np.median(progress["noise_to_signal"])
    return row


def study(name: str, setting: str, method: str, seed: int) -> Row:
    algorithm, settings = METHODS[method]
    env = environment(name, setting)
    if "preset" in settings:
        # The paper fixes the pace of updates, so it gets the decisions for twice the usual count.
        pace = hamflow.algorithms.CTDDPG.presets(env)["paper"]["decisions_per_update"]
        settings = settings | {"decisions": round(2 * pace * env.origin.defaults["updates"])}
    return run(algorithm, env, seed, **settings)


def sac_in_equal_time(name: str, seed: int) -> Row:
    """Its update costs about half of ct_ddpg's. The table shows the seconds that each took."""
    env = environment(name, "usual")
    return run("sac", env, seed, updates=2 * env.origin.defaults["updates"])


def random_policy(name: str, setting: str) -> Row:
    torch.set_num_threads(1)
    env = environment(name, setting).spawn(20, seed=0)
    state, total = env.reset(), 0.0
    while not state["done"].all():
        after = env.rand_step(state)["next"]
        state, total = after.exclude("reward"), total + after["reward"].mean().item()
    return {"return": total}


def on_pendulum(algorithm: str, step: float, seed: int, **settings) -> Row:
    env = hamflow.make("Pendulum-v1", step=step, noise=1.0)
    return run(algorithm, env, seed, **settings)


JOBS = {
    f"random {name} {setting}": partial(random_policy, name, setting)
    for name in GYM_TASKS
    for setting in SETTINGS
}
for seed in SEEDS:
    for name in GYM_TASKS:
        JOBS[f"study {name} usual sac/equal-time {seed}"] = partial(sac_in_equal_time, name, seed)
        chosen = [(setting, method) for setting in SETTINGS for method in METHODS]
        if name in ("Hopper-v5", "Walker2d-v5"):
            chosen = [
                ("usual", "ct_ddpg"),
                *(("hard", m) for m in ("ct_ddpg", "dau", "ddpg", "sac")),
            ]
        for setting, method in chosen:
            job = partial(study, name, setting, method, seed)
            JOBS[f"study {name} {setting} {method} {seed}"] = job
    for step in STEPS:
        for algorithm in ("ct_ddpg", "dau"):
            # Early in a run, while V still has a gradient to measure.
            early = {"updates": 100, "decisions": round(320 / step), "lanes": 8, "decay": False}
            job = partial(on_pendulum, algorithm, step, seed, gradient_noise=True, **early)
            JOBS[f"noise {algorithm} {step} {seed}"] = job
    for step in WINDOW_STEPS:
        for holds in HOLDS:
            window = {"least_holds": holds, "most_holds": holds, "evaluations": 1}
            JOBS[f"window {step} {holds} {seed}"] = partial(
                on_pendulum, "ct_ddpg", step, seed, **window
            )


def by_seeds(rows: dict[str, Row], group: str) -> dict[tuple[str, ...], list[Row]]:
    """The rows of a group, under the words of their names less the seed."""
    pooled = defaultdict(list)
    for name, row in rows.items():
        first, *words, _ = name.split()
        if first == group:
            pooled[tuple(words)].append(row)
    return pooled


def table(rows: dict[str, Row]) -> str:
    lines = {}
    for (name, setting, method), runs in by_seeds(rows, "study").items():
        returns = [run["return"] for run in runs if "return" in run]
        line = {"seeds": len(runs), "diverged": len(runs) - len(returns)}
        if returns:
            line |= {"return": fmean(returns), "least": min(returns), "most": max(returns)}
            line["seconds"] = fmean(run["seconds"] for run in runs if "return" in run)
            if random := rows.get(f"random {name} {setting}"):
                line["gain over random"] = line["return"] - random["return"]
        lines[f"{name}, {setting}, {method}"] = line
    return markdown(lines, "study", lambda _, figure: f"{figure:.3g}")


def draw_curves(rows: dict[str, Row], methods: list[str], file: str) -> None:
    pooled = by_seeds(rows, "study")
    shown = [
        (name, setting)
        for name in ("Pendulum-v1", "HalfCheetah-v5")
        for setting in SETTINGS
        if any((name, setting, method) in pooled for method in methods[1:])
    ]
    figure, panels = plotting.panels(max(1, len(shown)))
    for axes, (name, setting) in zip(panels, shown, strict=False):
        for index, method in enumerate(methods):
            if curves := [
                r["curve"] for r in pooled.get((name, setting, method), []) if "curve" in r
            ]:
                seconds, returns = np.transpose(curves, (2, 0, 1))
                axes.plot(seconds.mean(0), returns.mean(0), "o-", c=f"C{index}", label=method)
                spread = returns.min(0), returns.max(0)
                axes.fill_between(seconds.mean(0), *spread, color=f"C{index}", alpha=0.15, lw=0)
        axes.set(title=f"{name}, {setting}", xlabel="seconds", ylabel="return")
    plotting.save(figure, file)


def draw_sweep(rows: dict[str, Row], group: str, column: str, file: str, **labels: str) -> None:
    """One line for each first word of the group's jobs, against their second word."""
    figure, (axes,) = plotting.panels(1)
    lines = defaultdict(list)
    for (line, position), runs in by_seeds(rows, group).items():
        if figures := [run[column] for run in runs if column in run]:
            lines[line].append((float(position), fmean(figures)))
    for line, points in sorted(lines.items()):
        label = f"h = {line}" if group == "window" else line
        axes.plot(*zip(*sorted(points), strict=True), "o-", label=label)
    axes.set(xscale="log", title="Pendulum-v1, σ = 1", **labels)
    plotting.save(figure, file)


if __name__ == "__main__":
    ledger = Ledger("small-steps")
    ledger.run_chosen(JOBS, __doc__)
    rows = ledger.rows()
    print(table(rows))
    draw_curves(rows, ["ct_ddpg", *DISCRETE], "against_discrete")
    draw_curves(
        rows, [method for method in METHODS if method not in DISCRETE], "against_continuous"
    )
    axes = {"xlabel": "step h, seconds", "ylabel": "noise-to-signal ratio", "yscale": "log"}
    draw_sweep(rows, "noise", "noise_to_signal", "noise_to_signal", **axes)
    draw_sweep(
        rows, "window", "return", "window_length", xlabel="holds in a window", ylabel="return"
    )
