"""picard with only a discount rate and a budget, on other people's problems, beside their marks.

    python recipes/benchmarks/suite.py [--table] [PATTERN ...]

`make suite` installs the outside packages and runs it all. Each task has these jobs:

    cstr picard 3       the task's budget, on seed 3
    cstr picard-30s 3   a budget meant for 30 seconds, with nothing compiled beforehand
    cstr blind 3        crippled on purpose, to test the verdict; so are "frozen" and "hasty"
    cstr ppo 3          Stable-Baselines3's PPO for 60 seconds
    cstr constant       the best constant action

Seconds are the processor's, on one thread. They include compiling, but not imports or scoring.
The plants are TargetGym's, and the motor is gym-electric-motor's.
"""

import math
import os
import tempfile
from dataclasses import replace
from functools import partial
from statistics import fmean

import gymnasium
import numpy as np
import torch
from common.ledger import Job, Ledger, Row, processor_seconds
from suite_tasks import TASKS, Task
from suite_tasks.rivals import best_constant, ppo

import hamflow

SEEDS = (3, 4, 5)
PPO_SEEDS = (3,)
SHORT_SECONDS = 30
CRIPPLED = {
    "blind": {"updates": 400},
    "frozen": {"updates": 20, "learning_rate": 1e-7},
    "hasty": {"updates": 100},
}
CRIPPLED_BUDGET = 20_000


def picard(task: Task, seed: int, decisions: int, **settings: float) -> Row:
    torch.set_num_threads(1)
    task.make_env().close()  # Imports the task's package before the clock starts.
    started = processor_seconds()
    env = hamflow.from_gymnasium(task.make_env, reward_is="amount", dt=1.0)
    budget = {"discount_rate": task.discount_rate, "decisions": decisions}
    agent = hamflow.train("picard", env, seed=seed, progress=False, **budget, **settings)
    row = {"seconds": processor_seconds() - started, "decisions": decisions}
    row |= {"ok": bool(agent.verdict.ok), "restored_from": agent.verdict.restored_from}
    return task.measure(agent.act) | row


def picard_from_cold(task: Task, seed: int) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        return picard(task, seed, task.short_budget)


def blinded(task: Task) -> Task:
    """With every observation zero, so that a policy can at best be the best constant."""
    return replace(
        task,
        make_env=lambda: gymnasium.wrappers.TransformObservation(
            task.make_env(), np.zeros_like, None
        ),
        measure=lambda policy: task.measure(lambda seen: policy(np.zeros_like(seen))),
    )


def crippled(task: Task, how: str, seed: int) -> Row:
    return picard(blinded(task) if how == "blind" else task, seed, CRIPPLED_BUDGET, **CRIPPLED[how])


def jobs_of(task: Task) -> dict[str, Job]:
    jobs = {f"picard {seed}": partial(picard, task, seed, task.budget) for seed in SEEDS}
    jobs |= {f"picard-30s {seed}": partial(picard_from_cold, task, seed) for seed in SEEDS}
    jobs |= {f"{how} {SEEDS[0]}": partial(crippled, task, how, SEEDS[0]) for how in CRIPPLED}
    jobs |= {f"ppo {seed}": partial(ppo, task, seed) for seed in PPO_SEEDS}
    jobs["constant"] = partial(best_constant, task)
    return {f"{task.name} {name}": job for name, job in jobs.items()}


JOBS = {name: job for task in TASKS.values() for name, job in jobs_of(task).items()}


def runs(rows: dict[str, Row], task: Task, kind: str) -> list[Row]:
    """The finished jobs of one kind, in the order of their seeds."""
    return [rows[name] for name in sorted(rows) if name.split()[:2] == [task.name, kind]]


def scores(found: list[Row]) -> str:
    def written(row: Row) -> str:
        if "diverged" in row:
            return "diverged"
        notes = [f"trips: {row['trips']}"] if row.get("trips") else []
        notes += ["flagged"] if row.get("ok") is False else []
        notes += ["restored"] if row.get("restored_from") is not None else []
        return f"{row['score']:.5g}" + (f" ({', '.join(notes)})" if notes else "")

    return "; ".join(map(written, found))


def longest(found: list[Row]) -> str:
    seconds = [row["seconds"] for row in found if "seconds" in row]
    return f"{max(seconds):.0f}" if seconds else ""


def standing(found: list[Row]) -> tuple[float, float]:
    """Orders sets of runs: fewer trips first, and then the higher mean score."""
    trips = fmean(row.get("trips", 0) for row in found)
    return -trips, fmean(row.get("score", -math.inf) for row in found)


def verdicts(rows: dict[str, Row]) -> str:
    """How often the verdict agrees with the scored episodes and the suite's own search."""
    good, bad, kinds = [], [], ("picard", "picard-30s", *CRIPPLED)
    for task in TASKS.values():
        if not (constant := runs(rows, task, "constant")):
            continue
        for row in (row for kind in kinds for row in runs(rows, task, kind)):
            if standing([row]) <= standing(constant):
                bad.append(not row.get("ok"))
            elif task.is_met(row):
                good.append(not row.get("ok"))
    return (
        f"The verdict flags {sum(bad)} of {len(bad)} runs that are no better than the best"
        f" constant, and {sum(good)} of {len(good)} that beat both it and the mark."
    )


def table(rows: dict[str, Row]) -> str:
    header = ["task", "marks", "constant", "PPO", "picard", "most s", "mark"]
    header += ["picard-30s", "most s", "at least PPO"]
    lines, met, level, shares, late = [header, ["---"] * len(header)], [], [], [], 0
    for task in TASKS.values():
        constant, rival, full, short = (
            runs(rows, task, kind) for kind in ("constant", "ppo", "picard", "picard-30s")
        )
        outcome = comparison = ""
        if full:
            met.append(all(map(task.is_met, full)))
            outcome = "met" if met[-1] else "missed"
        if full and "MPC" in task.marks:
            shares.append(fmean(row.get("score", 0) for row in full) / task.marks["MPC"])
        if short and rival:
            level.append(standing(short) >= standing(rival))
            late += level[-1] and any(row["seconds"] > SHORT_SECONDS for row in short)
            comparison = "yes" if level[-1] else "no"
        marks = ", ".join(f"{name} {mark:.5g}" for name, mark in task.marks.items())
        line = [task.name, marks, scores(constant), scores(rival)]
        line += [scores(full), longest(full), outcome, scores(short), longest(short), comparison]
        lines.append(line)

    text = [*(f"| {' | '.join(line)} |" for line in lines), ""]
    if met:
        text.append(f"Every seed that ran meets the mark on {sum(met)} of {len(met)} tasks.")
    if shares:
        text.append(f"Mean share of the MPC's return on {len(shares)} plants: {fmean(shares):.1%}.")
    if level:
        text.append(
            f"The short runs' mean is at least PPO's on {sum(level)} of {len(level)} tasks."
            f" On {late} of those, a run took over {SHORT_SECONDS} s."
        )
    return "\n".join([*text, verdicts(rows)])


if __name__ == "__main__":
    ledger = Ledger("suite")
    ledger.run_chosen(JOBS, __doc__)
    print(table(ledger.rows()))
