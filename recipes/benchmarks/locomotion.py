"""Train on DeepMind Control with irregular clocks, and print a table of the scores.

    python recipes/benchmarks/locomotion.py [PATTERN ...]

Patterns such as "ct_sac cheetah-run *" choose among the jobs; all of them take many hours. Two run
at a time, each on one core. It resumes where it stopped. Defaults were chosen on seeds 0 to 2.
"""

import resource
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from ledger import Ledger, Row

import hamflow
from hamflow.report.files import read_progress

PAPER = {"cheetah-run": 935, "walker-run": 1_036, "quadruped-run": 1_100, "humanoid-walk": 387}
"""The `reward_sum` to pass: the CT-SAC paper's, and for the quadruped more than standing."""


def run(algorithm: str, name: str, seed: int) -> Row:
    env = hamflow.make(name)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        agent = hamflow.train(algorithm, env, seed=seed, out=folder, progress=False)
        seconds = time.perf_counter() - started
        progress = read_progress(Path(folder))
    clock = progress["wall_seconds"] + seconds - progress["wall_seconds"][-1]
    passed = clock[progress["reward_sum"] > PAPER[name]]
    final = hamflow.evaluate(agent, env, seed=1_000 + seed)
    regular = hamflow.clocks.Regular(env.simulator.regular_duration)
    on_regular = hamflow.evaluate(agent, env, seed=1_000 + seed, clock=regular)
    return {
        "reward_sum": final.reward_sum,
        "integrated_return": final.integrated_return,
        "on the regular clock": on_regular.integrated_return,
        "peak reward_sum": float(progress["reward_sum"].max()),
        "seconds to pass the paper": float(passed[0]) if len(passed) else None,
        "seconds": seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


JOBS = {
    f"{algorithm} {name} {seed}": partial(run, algorithm, name, seed)
    for seed in (3, 4, 5)
    for name in PAPER
    for algorithm in ("ct_sac", "sac", "ct_td3", "td3")
}

if __name__ == "__main__":
    patterns = sys.argv[1:] or ["*"]
    ledger = Ledger("locomotion")
    ledger.run({name: JOBS[name] for p in patterns for name in JOBS if fnmatch(name, p)}, 2)
    print(ledger.table("algorithm, task, seed", lambda column, figure: f"{figure:,.4g}"))
