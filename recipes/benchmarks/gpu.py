"""Training on a GPU beside the same machine's processor.

    python recipes/benchmarks/gpu.py [--table] [PATTERN ...]

Times are wall-clock, through `hamflow.train`. Each job runs on both devices, one after the other.
"""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
from common.ledger import Ledger, Row, markdown
from torchrl.collectors import Collector

import hamflow
from hamflow.algorithms import ALGORITHMS
from hamflow.envs.catalogue import task_named
from hamflow.evaluation.accuracy import Judge
from hamflow.training import learner, update

THREADS = 8
"""The processor's, for the wide update and the many lanes."""
WIDE = {"width": 1_024, "batch_size": 4_096, "lanes": 1_024, "decisions": 131_072, "updates": 100}
MANY = {"lanes": 65_536, "decisions": 65_536 * 100, "updates": 100}
PHASES = {
    "collecting": [(Collector, "rollout"), (learner.Learner, "store")],
    "updating": [(update.Update, "__call__"), (learner.Learner, "sample")],
    "compiling": [(update, "fastest")],
}


def timed(algorithm: str, env: hamflow.envs.TimedEnv, **settings) -> tuple[hamflow.Agent, Counter]:
    """The agent, and the seconds in each phase. A GPU's queue is drained around each."""
    seconds = Counter()

    def clocked(phase: str, function: Callable) -> Callable:
        def call(*arguments, **options):
            torch.cuda.synchronize()
            began = time.perf_counter()
            result = function(*arguments, **options)
            torch.cuda.synchronize()
            seconds[phase] += time.perf_counter() - began
            return result

        return call

    for phase, places in PHASES.items():
        for owner, name in places:
            mock.patch.object(owner, name, clocked(phase, getattr(owner, name))).start()
    agent = clocked("all", hamflow.train)(algorithm, env, seed=3, progress=False, **settings)
    mock.patch.stopall()
    seconds["updating"] -= seconds["compiling"]
    return agent, seconds


def learning(algorithm: str, device: str, **settings) -> Row:
    """With the defaults, judged against Riccati's solution."""
    torch.set_num_threads(1)
    agent, seconds = timed(algorithm, hamflow.make("lq"), device=device, **settings)
    found = Judge(task_named("lq"), agent.model.temperature).measure(agent)
    return {"s": seconds["all"], "return gap, %": 100 * found["return_gap"]}


def wide(algorithm: str, device: str) -> Row:
    env = hamflow.make("lq", states=16)
    settings = WIDE | {"threads": THREADS, "compile": True, "learning_rate": 1e-4}
    seconds = timed(algorithm, env, device=device, evaluations=1, **settings)[1]
    return {"ms an update": 1e3 * seconds["updating"] / WIDE["updates"]}


def many_lanes(states: int, device: str) -> Row:
    env = hamflow.make("lq", states=states)
    seconds = timed("picard", env, device=device, threads=THREADS, evaluations=1, **MANY)[1]
    return {"ns a decision": 1e9 * seconds["collecting"] / MANY["decisions"]}


def on_both(job: Callable[[str], Row]) -> Row:
    devices = {"GPU": "cuda", "processor": "cpu"}
    return {f"{on}, {k}": x for on, device in devices.items() for k, x in job(device).items()}


JOBS = {f"learning {name}": partial(learning, name) for name in ALGORITHMS}
JOBS["learning picard, soft"] = partial(learning, "picard", temperature=0.5)
JOBS |= {f"wide {name}": partial(wide, name) for name in ("picard", "ct_sac")}
JOBS |= {f"lanes {states} states": partial(many_lanes, states) for states in (1, 16)}

if __name__ == "__main__":
    ledger = Ledger("gpu")
    ledger.run_chosen({name: partial(on_both, job) for name, job in JOBS.items()}, __doc__, 1)
    for kind in ("learning", "wide", "lanes"):
        rows = {n.partition(" ")[2]: row for n, row in ledger.rows().items() if n.startswith(kind)}
        print(markdown(rows, kind, lambda _, figure: f"{figure:.3g}"), end="\n\n")
