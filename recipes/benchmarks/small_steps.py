"""The small-step, high-noise study, for docs/results.md.

    python recipes/benchmarks/small_steps.py [--table] [PATTERN ...]

Patterns such as "study Pendulum-v1 hard *" choose among the jobs. Two run at a time, each on one
core. It resumes where it stopped, and --table only prints and draws. Defaults were chosen on seeds
0 to 2.
"""

from collections import defaultdict
from functools import partial
from statistics import fmean, median

import numpy as np
import torch
from common.ledger import Ledger, Row, markdown, processor_seconds
from studies import plotting
from torchrl.objectives import SoftUpdate

import hamflow
from hamflow.envs.gym_tasks import GYM_TASKS
from hamflow.envs.gym_tasks.table import TRAINING
from hamflow.evaluation.gradient_noise import noise_to_signal
from hamflow.training import new_agent

SEEDS = (3, 4, 5)
SETTINGS = ("usual", "hard")
SPAN = 0.12
"""The multi-step baselines get about the window that ct_ddpg chooses at a discount rate of 0.8."""
METHODS = {
    "ct_ddpg": ("ct_ddpg", {}),
    "ct_ddpg/paper": ("ct_ddpg", {"preset": "paper"}),
    "dau": ("dau", {}),
    "q_learning": ("q_learning", {}),
    "q_learning/multi-step": ("q_learning", {"window": "auto"}),
    "ct_sac": ("ct_sac", {"window": "auto"}),
    "ddpg": ("ddpg", {}),
    "ddpg/multi-step": ("ddpg", {"window": SPAN}),
    "sac": ("sac", {"window": 0}),
    "sac/multi-step": ("sac", {"window": SPAN}),
}
DISCRETE = ("ddpg", "ddpg/multi-step", "sac", "sac/multi-step")
STEPS, WINDOW_STEPS, HOLDS = (0.05, 0.02, 0.005, 0.002), (0.05, 0.015, 0.005), (1, 4, 16, 64)


def environment(name: str, setting: str) -> hamflow.envs.TimedEnv:
    """The two settings have the same noise, so they differ by the step alone."""
    task = GYM_TASKS[name]
    step = task.usual_step if setting == "usual" else task.small_step
    return hamflow.make(name, step=step, noise=task.hard_noise)


def run(algorithm: str, env: hamflow.envs.TimedEnv, seed: int, **settings) -> Row:
    torch.set_num_threads(1)
    started, curve = processor_seconds(), []

    def note(_: hamflow.Agent, row: dict[str, float]) -> None:
        curve.append((processor_seconds() - started, row["integrated_return"]))

    agent = hamflow.train(algorithm, env, seed=seed, callback=note, progress=False, **settings)
    # The last row is the final policy's, over 20 episodes of a stream that training never uses.
    row = {"return": curve[-1][1], "seconds": processor_seconds() - started}
    return row | {"updates": agent.settings.updates, "curve": np.round(curve, 2).tolist()}


def study(name: str, setting: str, method: str, seed: int) -> Row:
    algorithm, settings = METHODS[method]
    env = environment(name, setting)
    if "preset" in settings:
        # The paper fixes the pace of updates, so it gets the decisions for the count wanted.
        pace = hamflow.algorithms.CTDDPG.presets(env)["paper"]["decisions_per_update"]
        is_cheap = name == "Pendulum-v1"
        updates = (2 if is_cheap else 1) * TRAINING[name]["updates"]
        settings = settings | {"decisions": round(pace * updates)}
        if not is_cheap:
            settings["precision"] = "bfloat16"
    return run(algorithm, env, seed, **settings)


def sac_in_equal_time(name: str, seed: int) -> Row:
    """Multi-step. Its update costs about half of ct_ddpg's, as the table's seconds show."""
    env = environment(name, "usual")
    return run("sac", env, seed, window=SPAN, updates=2 * TRAINING[name]["updates"])


def random_policy(name: str, setting: str) -> Row:
    torch.set_num_threads(1)
    env = environment(name, setting).spawn(20, seed=0)
    state, total = env.reset(), 0.0
    while not state["done"].all():
        after = env.rand_step(state)["next"]
        state, total = after.exclude("reward"), total + after["reward"].mean().item()
    return {"return": total}


def window_length(step: float, holds: int, seed: int) -> Row:
    """A third of the usual updates, so that slow learning shows in the final return."""
    env = hamflow.make("Pendulum-v1", step=step, noise=1.0)
    budget = {"updates": 2_000, "decisions": round(2_000 / step), "evaluations": 1}
    return run("ct_ddpg", env, seed, least_holds=holds, most_holds=holds, **budget)


def gradient_noise(seed: int) -> Row:
    """The ratio for one set of half-trained networks, on their own data at each step."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    pendulum = partial(hamflow.make, "Pendulum-v1", noise=1.0, lanes=64, seed=seed)
    early = {"updates": 300, "decisions": 20_000, "evaluations": 1, "progress": False}
    weights, row = hamflow.train("ct_ddpg", pendulum(), seed=seed, **early).model.state_dict(), {}
    for step in STEPS:
        env, data = pendulum(step=step), None
        for algorithm in ("ct_ddpg", "dau"):
            agent = new_agent(algorithm, env, seed=seed)
            agent.model.load_state_dict(weights)
            if data is None:
                with torch.no_grad():
                    data = env.rollout(round(10 / step), agent.settings.explorer(agent.model))
            loss, replay = agent.settings.loss(agent.model, agent.system), agent.settings.replay()
            SoftUpdate(loss, tau=0.1)
            replay.extend(data)
            row[f"{algorithm} {step}"] = noise_to_signal(loss, partial(replay.sample, 2_048))
    return row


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
    JOBS[f"noise {seed}"] = partial(gradient_noise, seed)
    for step in WINDOW_STEPS:
        for holds in HOLDS:
            JOBS[f"window {step} {holds} {seed}"] = partial(window_length, step, holds, seed)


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
            line["seconds"] = median(run["seconds"] for run in runs if "return" in run)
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
                seconds = np.median(seconds, 0)
                axes.plot(seconds, returns.mean(0), "o-", c=f"C{index}", label=method)
                spread = returns.min(0), returns.max(0)
                axes.fill_between(seconds, *spread, color=f"C{index}", alpha=0.15, lw=0)
        axes.set(title=f"{name}, {setting}", xlabel="seconds", ylabel="return")
    plotting.save(figure, file)


def draw_sweep(points: dict[tuple[str, ...], list[float]], file: str, **labels: str) -> None:
    """The mean and the range of the figures under each (line, position)."""
    figure, (axes,) = plotting.panels(1)
    for line in sorted({line for line, _ in points}):
        along = sorted((float(x), figures) for (name, x), figures in points.items() if name == line)
        low, mean, high = ([sum_up(ys) for _, ys in along] for sum_up in (min, fmean, max))
        axes.plot(xs := [x for x, _ in along], mean, "o-", label=line)
        axes.fill_between(xs, low, high, alpha=0.15)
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
    if noises := by_seeds(rows, "noise").get(()):
        ratios = {tuple(key.split()): [row[key] for row in noises] for key in noises[0]}
        labels = {"xlabel": "step h, seconds", "ylabel": "noise-to-signal ratio"}
        draw_sweep(ratios, "noise_to_signal", yscale="log", **labels)
    returns = {
        (f"h = {step}", holds): [run["return"] for run in runs]
        for (step, holds), runs in by_seeds(rows, "window").items()
        if all("return" in run for run in runs)
    }
    draw_sweep(returns, "window_length", xlabel="holds in a window", ylabel="return")
