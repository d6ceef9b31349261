"""How collection and sweeps grow with lanes and with workers, for docs/results.md.

    pip install ".[dm-control,ray]" && pip install --no-deps dm_control
    python recipes/benchmarks/scaling.py [--table] [PATTERN ...]

Jobs run one at a time. "sweep *" and "collectors *" need two idle cores.
"""

import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median

import torch
from common.busy import Busy
from common.ledger import Ledger, Row, markdown
from common.phases import timed_phases

import hamflow
from hamflow.plumbing import cluster
from hamflow.plumbing.files import read_json
from hamflow.training import new_agent
from hamflow.training.sources.lanes import Lanes
from hamflow.training.sources.remote import RemoteLanes

SLOW_STEP = 0.005


def collecting(algorithm: str, name: str, lanes: int) -> Row:
    """Whole rounds of the exploring policy, and then of the environment alone on its actions."""
    env, rounds = hamflow.make(name), max(8, 4_096 // lanes)
    agent = new_agent(algorithm, env, lanes=lanes, decisions=10**7, replay_capacity=10**6, warmup=0)
    source, row = Lanes(env), {}
    source.open(agent)
    batches = iter(source)
    *_, batch = islice(batches, rounds)
    with timed_phases() as seconds:
        count = sum(each.numel() for each in islice(batches, rounds))
    whole = seconds["collecting"] + seconds["physics"]
    row["decisions a second"] = count / whole
    if seconds["physics"]:
        row["over bare physics"] = whole / seconds["physics"]
    state, began = source.lanes.reset(), time.process_time()
    for action in batch["action"].unbind(1) * rounds:
        _, state = source.lanes.step_and_maybe_reset(state.set("action", action))
    alone = time.process_time() - began
    row["without the policy"] = count / alone
    return row


def sweeping(ray: str | None) -> Row:
    """Eight default runs of ct_sac on lq, and the workers' start, with compiled code on disk."""
    hamflow.train("ct_sac", "lq", decisions=20_000, lanes=512, compile=True, evaluations=1)
    row = {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            hamflow.sweep("ct_sac", "lq", out=folder, seeds=range(8), workers=workers, ray=ray)
            row[f"{workers} worker(s), s"] = time.perf_counter() - began
            runs = Path(folder).glob("*/*/summary.json")
            row[f"a run among {workers}, s"] = fmean(read_json(run)["wall_seconds"] for run in runs)
    return row | {"ratio": row["1 worker(s), s"] / row["2 worker(s), s"]}


def collectors(busy: bool, counts: tuple[int, ...]) -> Row:
    """One lane on each worker, whose step keeps a core `busy` or else waits. Nothing is trained."""

    class Slow(Busy):
        def step(self, action):
            time.sleep(SLOW_STEP * (not busy))
            return super().step(action)

    env, row = hamflow.from_gymnasium(partial(Slow, SLOW_STEP * busy), reward_is="rate"), {}
    with cluster.connected(cluster.LOCAL):
        for count in counts:
            agent = new_agent(
                "ct_sac", env, discount_rate=1.0, collectors=count, lanes=count, decisions=10**4
            )
            (source := RemoteLanes(env, cluster.LOCAL)).open(agent)
            marks = [(time.perf_counter(), time.process_time()) for _ in islice(source, 60)]
            source.close()
            wall, own = torch.tensor(marks[10:], dtype=torch.float64).diff(dim=0).T.tolist()
            rate = agent.settings.decisions_per_round / median(wall)
            row[f"{count} worker(s)"] = {
                "decisions a second": round(rate, 1),
                "learner's ms a round": round(1e3 * median(own), 2),
            }
    return row


JOBS = {
    f"lanes {name} {lanes}": partial(collecting, "ct_sac", name, lanes)
    for name in ("cheetah-run", "humanoid-walk", "HalfCheetah-v5")
    for lanes in (32, 256)
}
JOBS |= {
    f"lanes {name} 1024 {algorithm}": partial(collecting, algorithm, name, 1_024)
    for name in ("lq", "pendulum")
    for algorithm in ("picard", "ct_sac")
}
JOBS |= {"sweep local": partial(sweeping, None), "sweep ray": partial(sweeping, cluster.LOCAL)}
JOBS["collectors busy"] = partial(collectors, True, (1, 2))
JOBS["collectors waiting"] = partial(collectors, False, (1, 2, 8))

if __name__ == "__main__":
    ledger = Ledger("scaling")
    ledger.run_chosen(JOBS, __doc__, processes=1)
    for group in ("lanes", "sweep", "collectors"):
        rows = {
            n.removeprefix(f"{group} "): r for n, r in ledger.rows().items() if n.startswith(group)
        }
        if group == "collectors":
            rows = {f"{name}, {n}": each for name, row in rows.items() for n, each in row.items()}
        print(
            markdown(rows, group, lambda _, x: f"{x:,.0f}" if x >= 100 else f"{x:.3g}"), end="\n\n"
        )
