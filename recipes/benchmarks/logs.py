"""Estimates and policies from logs, against the systems that made them, for docs/results.md.

    python recipes/benchmarks/logs.py [--table] [PATTERN ...]

Jobs are named by their kind, the system, the rows, the dither and the seed. Defaults were chosen on
seeds 0 to 2.
"""

import math
from functools import partial

import torch
from common.ledger import Ledger, Row, markdown, processor_seconds
from common.logged_systems import SYSTEMS

import hamflow

SIZES, SEEDS = (2_000, 20_000, 200_000), range(3, 11)


def estimate(name: str, rows: int, variety: str, seed: int) -> Row:
    """Of the logged controller without dither or, on even seeds, with other gains."""
    torch.set_num_threads(1)
    system = SYSTEMS[name]
    log, starts = system.log(rows, system.dither * (variety == "dithered"), seed)
    factor, started = 1.0 if seed % 2 else system.factor, processor_seconds()
    found = hamflow.evaluate(system.controller(factor), log, discount_rate=system.discount_rate)
    seconds = processor_seconds() - started
    row = {"true": system.true_return(system.controller(factor), starts), "seconds": seconds}
    if math.isnan(found.discounted_return):
        return row | {"refusal": found.findings[0][:40]}
    return row | {"estimate": found.discounted_return, "low": found.low, "high": found.high}


def learn(name: str, rows: int, variety: str, seed: int, **settings) -> Row:
    """True returns from the log's starts. The "controller" is the logged one without dither."""
    torch.set_num_threads(1)
    system = SYSTEMS[name]
    log, starts = system.log(rows, system.dither * (variety == "dithered"), seed)
    started, settings = processor_seconds(), settings | {"seed": seed, "progress": False}
    agent = hamflow.train("picard", log, discount_rate=system.discount_rate, **settings)
    verdict, row = agent.verdict, {"seconds": processor_seconds() - started}
    row |= {key: getattr(verdict, key) for key in ("ok", "is_improved", "low", "high", "gain")}
    row["diverged"] = verdict.divergence is not None
    for key, imitates in {"learned": False, "imitation": True}.items():
        agent.set_reach(imitates=imitates)
        row[key] = system.true_return(agent.act, starts)
    rivals = {"controller": system.controller(), "random": system.random(), "best": system.best}
    return row | {key: system.true_return(x, starts) for key, x in rivals.items() if x}


JOBS = {
    f"{kind.__name__} {name} {rows} {variety} {seed}": partial(kind, name, rows, variety, seed)
    for kind in (estimate, learn)
    for seed in SEEDS
    for rows in SIZES
    for variety in ("dithered", "steady")
    for name in SYSTEMS
}

if __name__ == "__main__":
    ledger = Ledger("logs", fresh=False)
    ledger.run_chosen(JOBS, __doc__)
    print(markdown(ledger.rows(), "log", lambda _, x: x if isinstance(x, str) else f"{x:.4g}"))
