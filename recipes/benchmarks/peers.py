"""hamflow beside Stable-Baselines3, SBX and TorchRL's stock SAC, for docs/results.md.

    pip install ".[dm-control,peers]" && pip install --no-deps dm_control
    python recipes/benchmarks/peers.py [--table] [PATTERN ...]

Jobs run one at a time, and it resumes where it stopped. "rate *" takes five minutes and needs an
idle machine; all of it takes two hours. Delete results/peers.jsonl to measure your own machine.
"""

import math
import os
import tempfile
import time
import timeit
from functools import partial
from itertools import pairwise
from statistics import median

import gymnasium
import numpy as np
import torch
from common.ledger import Ledger, Row, markdown, processor_seconds
from common.peer_agents import PEERS, Work

import hamflow
from hamflow import keys
from hamflow.accelerate.products import supported
from hamflow.plumbing.threads import threads
from hamflow.training import new_agent
from hamflow.training.learner import Learner
from hamflow.training.sources.lanes import Lanes

TASK, STATES, ACTIONS, STEP = "HalfCheetah-v5", 17, 6, 0.05
SAME = Work(widths=(400, 300), warmup=1_024, round_size=16)
TURNS, TURN_DECISIONS = 11, 192
LEARNING_DECISIONS, PEER_SECONDS = 20_480, 1_200
SEEDS = (9, 10, 11)


def same_work(decisions: int, seed: int, **changes) -> dict:
    """hamflow's settings for the peers' `SAME` work."""
    return {
        "preset": "paper",
        "discount_rate": -math.log(SAME.discount) / STEP,
        "learning_rate": SAME.learning_rate,
        "polyak_rate": SAME.polyak_rate,
        "warmup": SAME.warmup,
        "precision": "bfloat16",
        "compile": True,
        "decisions": decisions,
        "seed": seed,
    } | changes


class Ours:
    """The loop of `hamflow.train` on the peers' own environment, with no evaluations."""

    def __init__(self, algorithm: str, decisions: int, seed: int, **changes) -> None:
        env = hamflow.from_gymnasium(TASK, reward_is="rate", lanes=1)
        agent = new_agent(algorithm, env, **same_work(decisions, seed, **changes))
        loss = agent.settings.loss(agent.model, agent.system)
        (source := Lanes(env)).open(agent)
        self.learner = Learner(agent, source, agent.settings.replay(), loss)
        self.batches, self.act = iter(source), agent.act

    def advance(self, decisions: int) -> None:
        goal = self.learner.decisions + decisions
        while self.learner.decisions < goal or self.learner.owed:
            if self.learner.owed:
                self.learner.learn()
            else:
                with threads(1):
                    self.learner.store(next(self.batches))


def contender(name: str, decisions: int, seed: int):
    if name in PEERS:
        return PEERS[name](gymnasium.make(TASK), SAME, seed)
    algorithm, _, precision = name.partition("/")
    return Ours(
        algorithm,
        decisions,
        seed,
        precision=precision or "bfloat16",
        threads=torch.get_num_threads(),
    )


def confine(cores: int) -> None:
    """Every library gets the same cores, and no compiled code from an earlier run."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    torch.set_num_threads(cores)
    confine.cache = tempfile.TemporaryDirectory()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = confine.cache.name


def update_flops() -> float:
    """In the matrix products that one SAC update cannot do without."""
    actor, critic = (
        [2 * SAME.batch_size * m * n for m, n in pairwise([inputs, *SAME.widths, outputs])]
        for inputs, outputs in ((STATES, 2 * ACTIONS), (STATES + ACTIONS, 1))
    )
    # The actor has two forward passes, and each twin three. No gradient goes on to a state.
    return 4 * sum(actor) - actor[0] + 2 * (6 * sum(critic) - critic[0])


def rates(cores: int) -> Row:
    """Decisions a second, in turns so that each contender meets the same machine."""
    confine(cores)
    row, turns = {}, {}
    for name in ("sac", "sac/float32", "ct_sac", *PEERS):
        started, each = time.perf_counter(), contender(name, 10_000, 0)
        each.advance(SAME.warmup + 64)
        row[name] = {"start": round(time.perf_counter() - started, 1)}
        turns[name] = partial(each.advance, TURN_DECISIONS)
    square = torch.randn(1_024, 1_024, dtype=getattr(torch, supported("bfloat16")))
    products = TURN_DECISIONS * update_flops() / (2 * 1_024**3)
    turns["limit"] = lambda: [torch.mm(square, square).shape for _ in range(round(products))]
    seconds = [[timeit.timeit(turn, number=1) for turn in turns.values()] for _ in range(TURNS)]
    for name, column in zip(turns, np.transpose(seconds), strict=True):
        row[name] = row.get(name, {}) | {"rates": (TURN_DECISIONS / column).round(1).tolist()}
    return row


def final_return(act, env: hamflow.envs.TimedEnv, seed: int, key: str) -> float:
    """The mean sum of `key` over 20 episodes of a deterministic policy."""
    env = env.spawn(20, 1_000 + seed)
    state, running, total = env.reset(), torch.ones(20, 1, dtype=torch.bool), 0.0
    while running.any():
        state[keys.ACTION] = torch.as_tensor(np.array(act(state[keys.OBSERVATION].numpy())))
        step, state = env.step_and_maybe_reset(state)
        total += (running * step["next", key]).mean().item()
        running &= ~step["next", keys.DONE]
    return total


def learning(name: str, seed: int) -> Row:
    """The same work from a cold start."""
    confine(1)
    (each := contender(name, LEARNING_DECISIONS, seed)).advance(LEARNING_DECISIONS)
    row, env = {"seconds": processor_seconds()}, hamflow.from_gymnasium(TASK, reward_is="rate")
    return row | {"return": final_return(each.act, env, seed, keys.REWARD_RATE)}


class PaidByDecision(gymnasium.Wrapper):
    """A peer is rewarded with what `reward_sum` adds up, so it aims at the score itself."""

    def step(self, action):
        observation, amount, terminated, truncated, info = self.env.step(action)
        return observation, amount / info["dt"], terminated, truncated, {}


def peer_on_cheetah(name: str, seed: int) -> Row:
    """Its score every two minutes. Scoring is not on its clock."""
    confine(1)
    peer = PEERS[name](PaidByDecision(gymnasium.make("hamflow/cheetah-run-v0")), Work(), seed)
    env, scoring, decisions, curve = hamflow.make("cheetah-run"), 0.0, 0, []
    for due in range(120, PEER_SECONDS + 1, 120):
        while processor_seconds() - scoring < due:
            peer.advance(256)
            decisions += 256
        scoring -= processor_seconds()
        curve.append(round(final_return(peer.act, env, seed, keys.REWARD_RATE)))
        scoring += processor_seconds()
    return {
        "seconds": PEER_SECONDS,
        "decisions": decisions,
        "reward_sum": max(curve),
        "curve": curve,
    }


def ours_on_cheetah(seed: int) -> Row:
    """The final policy of a run that is sized to end within a tenth of the peers' time."""
    confine(1)
    budget = {"decisions": 200_000, "decisions_per_update": 10, "update_ramp": 0, "evaluations": 1}
    agent = hamflow.train("ct_sac", "cheetah-run", seed=seed, progress=False, **budget)
    row = {"seconds": processor_seconds(), "decisions": budget["decisions"]}
    env = hamflow.make("cheetah-run")
    return row | {"reward_sum": final_return(agent.act, env, seed, keys.REWARD_RATE)}


def rate_table(title: str, row: Row) -> str:
    """Ratios are taken within each turn: their median, and their range."""
    best = max(PEERS, key=lambda name: median(row[name]["rates"]))
    lines = {}
    for name, own in row.items():
        ratios = np.divide(own["rates"], row[best]["rates"])
        lines[name] = {
            "decisions a second": median(own["rates"]),
            f"over {best}": median(ratios),
            "least": ratios.min(),
            "most": ratios.max(),
            "share of the limit": median(np.divide(own["rates"], row["limit"]["rates"])),
            "GFLOP/s": median(own["rates"]) * update_flops() / 1e9,
            "start, s": own.get("start"),
        }
    return markdown(lines, title, lambda _, figure: f"{figure:.3g}")


JOBS = {f"rate {cores}": partial(rates, cores) for cores in (1, 2)}
for seed in SEEDS:
    JOBS |= {f"learning {name} {seed}": partial(learning, name, seed) for name in ("sac", "SBX")}
    JOBS[f"cheetah ct_sac {seed}"] = partial(ours_on_cheetah, seed)
for name in PEERS:
    JOBS[f"cheetah {name} {SEEDS[0]}"] = partial(peer_on_cheetah, name, SEEDS[0])

if __name__ == "__main__":
    ledger = Ledger("peers")
    ledger.run_chosen(JOBS, __doc__, processes=1)
    rows = ledger.rows()
    for name in sorted(name for name in rows if name.startswith("rate")):
        print(rate_table(f"Cores: {name.removeprefix('rate ')}", rows.pop(name)), end="\n\n")
    for row in rows.values():
        row.pop("curve", None)
    print(markdown(rows, "job", lambda _, figure: f"{figure:,.0f}"))
