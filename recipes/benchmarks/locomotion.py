"""Train on DeepMind Control with irregular clocks, for docs/results.md.

    python recipes/benchmarks/locomotion.py [--table] [PATTERN ...]

Patterns such as "full ct_sac cheetah-run *" choose among the jobs, which `GROUPS` lists. Two run at
a time, each on one core. It resumes where it stopped, and --table runs nothing.
Defaults were chosen on seeds 0 to 5.
"""

import copy
import os
import resource
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from common.ledger import Ledger, Row, markdown

import hamflow
from hamflow import clocks
from hamflow.algorithms import ALGORITHMS
from hamflow.runs.run_folder import read_progress
from hamflow.training import new_agent
from hamflow.training.defaults import starting_settings

PAPER = {"cheetah-run": 935, "walker-run": 1_036, "quadruped-run": 1_100, "humanoid-walk": 387}
"""The `reward_sum` to pass: the CT-SAC paper's, and for the quadruped more than standing."""


def run(algorithm: str, name: str, seed: int, clock: clocks.Clock | None = None, **settings) -> Row:
    """One run. Its seconds include starting Python, and at the full budget compiling afresh."""
    full = "decisions" not in settings
    started = time.perf_counter() - time.process_time()
    torch.set_num_threads(1)
    env, snapshots = hamflow.make(name, clock=clock), []

    def snapshot(agent) -> Row:
        snapshots.append((time.perf_counter() - started, copy.deepcopy(agent)))
        return {}

    with tempfile.TemporaryDirectory() as folder:
        if full:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/cache"
        agent = hamflow.train(
            algorithm, env, seed=seed, out=folder, probe=snapshot, progress=False, **settings
        )
        seconds = time.perf_counter() - started
        progress = read_progress(Path(folder))

    score = partial(hamflow.evaluate, env=env, seed=1_000 + seed)
    final = score(agent)
    row = {
        "reward_sum": final.reward_sum,
        "integrated_return": final.integrated_return,
        "seconds": seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "curve": [
            [round(when), round(reward_sum)]
            for (when, _), reward_sum in zip(snapshots, progress["reward_sum"], strict=True)
        ],
    }
    if clock:
        return row | {
            "share of the peak": progress["reward_sum"][-1] / progress["reward_sum"].max(),
            "lowest V": progress["lowest_value"].min(),
            "highest V": progress["highest_value"].max(),
        }
    if name not in PAPER:
        return row | {"untrained": score(new_agent(algorithm, env, seed=seed)).integrated_return}
    if full:
        regular = score(agent, clock=clocks.Regular(env.simulator.regular_duration))
        row["share on the regular clock"] = regular.integrated_return / final.integrated_return
        # The curve has few episodes, so the policies that it puts near the mark are scored again.
        near = zip(snapshots, progress["reward_sum"] > 0.85 * PAPER[name], strict=True)
        passed = (t for (t, a), close in near if close and score(a).reward_sum > PAPER[name])
        row["seconds to pass"] = next(passed, None)
    return row


def given_equal_time(algorithm: str, name: str, seed: int) -> Row:
    """A baseline's update is cheaper, so it gets a fifth more of them."""
    usual = starting_settings(ALGORITHMS[algorithm], hamflow.make(name), None, {})
    return run(algorithm, name, seed, decisions_per_update=usual["decisions_per_update"] / 1.2)


def table(ledger: Ledger, group: str) -> str:
    rows = {n.removeprefix(group): row for n, row in ledger.rows().items() if n.startswith(group)}
    for name, row in rows.items():
        curve = row.pop("curve", [])
        if name.startswith("ct_sac") and "reward_sum" in (rival := rows.get(name[3:], {})):
            # Each point has few episodes, so it takes two in a row.
            pairs = ((t, min(before, now)) for (_, before), (t, now) in pairwise(curve))
            passed = (seconds for seconds, score in pairs if score >= rival["reward_sum"])
            row["seconds to sac's score"] = next(passed, None)
    return markdown(rows, group.strip(), lambda _, x: f"{x:,.0f}" if abs(x) >= 50 else f"{x:.2f}")


SEEDS = (6, 7, 8)
BRIEF = {"decisions_per_update": 12, "update_ramp": 0, "width": 256}
ABLATIONS = {
    "uniform sampling": {"duration_sampling": False},
    "no windows": {"window": 0},
    "raw observations": {"normalize": False},
    "no LayerNorm": {"layer_norm": False},
    "twin critics": {"twins": 2},
    "independent noise at the ends": {"shared_noise": False},
    "uncorrelated exploration": {"correlation_time": 0},
    "level learning rate": {"decay": False, "learning_rate": 7.3e-4},
    "no weight decay": {"weight_decay": 0},
    "level entropy of -1": {"target_entropy": -1, "entropy_fall": 0},
    "reward at the end of a hold": {"target": "end-rate flow"},
    "the paper's time scales": {"response_time": 0.01, "discount_rate": 2.02, "polyak_rate": 0.04},
    "the paper's networks": {"width": 400, "actor_width": 400, "taper": 0.75, "actor_share": 1},
    "float32": {"precision": "float32"},
    "an update at each decision": {
        "decisions": 16_700,
        "decisions_per_update": 1,
        "lanes": 1,
    },
}
ablation = partial(run, "ct_sac", "cheetah-run", decisions=200_000, **BRIEF)
GROUPS = {
    "full ": {
        f"{algorithm} {name} {seed}": partial(job, algorithm, name, seed)
        for seed in SEEDS
        for algorithm, job in {"ct_sac": run, "sac": given_equal_time, "ct_td3": run}.items()
        for name in PAPER
    },
    "brief ": {
        f"{algorithm} {name} {seed}": partial(run, algorithm, name, seed, decisions=budget, **BRIEF)
        for seed in SEEDS
        for name, budget in zip(PAPER, (300_000, 300_000, 300_000, 1_000_000), strict=True)
        for algorithm in ("ct_sac", "sac", "ct_td3", "td3", "picard")
    },
    "ablation ": {f"none {seed}": partial(ablation, seed) for seed in SEEDS}
    | {f"{label} 6": partial(ablation, 6, **change) for label, change in ABLATIONS.items()},
    # 2.4M holds of 2 ms last as long as 1M on the task's own clock, and get as many updates.
    "2 ms ": {
        "cheetah-run 6": partial(
            run,
            "ct_sac",
            "cheetah-run",
            6,
            clocks.Regular(0.002),
            decisions=2_400_000,
            updates=166_667,
            update_ramp=0,
            replay_capacity=1_200_000,
        )
    },
    "untuned ": {
        f"{name} {seed}": partial(run, "ct_sac", name, seed, decisions=200_000)
        for seed in SEEDS
        for name in ("cartpole-swingup", "finger-spin")
    },
}
JOBS = {group + name: job for group, jobs in GROUPS.items() for name, job in jobs.items()}

if __name__ == "__main__":
    ledger = Ledger("locomotion")
    ledger.run_chosen(JOBS, __doc__)
    print(*(table(ledger, group) for group in GROUPS), sep="\n\n")
