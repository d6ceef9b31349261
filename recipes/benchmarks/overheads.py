"""What hamflow adds around a user's system: acting, collecting, saving and starting.

    pip install ".[peers]" && python recipes/benchmarks/overheads.py

Each pair is timed in turns in one process, on one thread, and the median is shown.
"""

import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common.busy import Busy, BusyBatch
from common.ledger import markdown
from stable_baselines3 import DQN, SAC, TD3

import hamflow
from hamflow.plumbing import archive
from hamflow.runs import run_folder
from hamflow.training import new_agent
from hamflow.training.sources.lanes import Lanes


def in_turns(ours, theirs, calls: int, turns: int = 15) -> tuple[float, float]:
    """The microseconds of a call of each."""
    pairs = [[timeit.timeit(each, number=calls) for each in (ours, theirs)] for _ in range(turns)]
    return tuple(median(column) / calls * 1e6 for column in zip(*pairs, strict=True))


def acting(algorithm: str, peer, width: int, choices: int = 0, **settings) -> dict[str, float]:
    make_env, seen = partial(Busy, choices=choices), np.ones(8, np.float32)
    env = hamflow.from_gymnasium(make_env, reward_is="rate")
    agent = new_agent(algorithm, env, discount_rate=1.0, width=width, depth=2, **settings)
    other = peer("MlpPolicy", make_env(), buffer_size=1, policy_kwargs={"net_arch": [width] * 2})
    ours, theirs = in_turns(
        partial(agent.act, seen), partial(other.predict, seen, deterministic=True), 300
    )
    return {"act, µs": ours, "predict, µs": theirs, "ratio": ours / theirs}


def collecting(algorithm: str, seconds: float, lanes: int, processes: int = 0) -> dict[str, float]:
    """With the exploring policy, against stepping one copy with no policy at all."""
    env = hamflow.from_gymnasium(
        partial(Busy, seconds), reward_is="rate", lanes=lanes, processes=processes
    )
    agent = new_agent(algorithm, env, discount_rate=1.0, decisions=200_000)
    count = agent.settings.decisions_per_round
    (source := Lanes(env)).open(agent)
    collector = source.collector
    collector.next()
    bare = Busy(seconds)
    bare.reset(seed=0)

    def bare_loop() -> None:
        for _ in range(count):
            if bare.step(0.0)[3]:
                bare.reset()

    ours, theirs = in_turns(collector.next, bare_loop, 1, 40)
    collector.shutdown()
    row = {"lanes": agent.settings.lanes, "collecting, µs": ours / count}
    return row | {"bare loop, µs": theirs / count, "ratio": ours / theirs}


def batched(algorithm: str, seconds: float, lanes: int) -> dict[str, float]:
    """A batch's step with the exploring policy, against the simulator's own."""
    env = hamflow.from_gymnasium(BusyBatch(seconds, lanes), reward_is="rate")
    agent = new_agent(algorithm, env, discount_rate=1.0)
    steps = agent.settings.decisions_per_round // lanes
    (source := Lanes(env)).open(agent)
    source.collector.next()
    bare, action = BusyBatch(seconds, lanes), np.zeros((lanes, 1), np.float32)
    bare.reset(seed=0)
    ours, theirs = in_turns(
        source.collector.next, lambda: [bare.step(action) for _ in range(steps)], 1, 40
    )
    source.close()
    return {"collecting, µs": ours / steps, "bare loop, µs": theirs / steps, "ratio": ours / theirs}


def saving(decisions: int) -> dict[str, float]:
    """Stops a run with nine tenths of its replay filled."""
    marks = []

    def stop(agent, row) -> bool:
        marks.append(time.perf_counter())
        return row["decisions"] >= 0.9 * decisions

    with tempfile.TemporaryDirectory() as folder:
        budget = {"decisions": decisions, "updates": 100, "evaluations": 10, "compile": False}
        hamflow.train("ct_sac", "lq", states=8, out=folder, callback=stop, **budget)
        row = {"save, s": time.perf_counter() - marks[-1]}
        file, started = run_folder.STATE, time.perf_counter()
        state = archive.read(Path(folder, file))
        rows = state["replay"]["_storage"]["rows"]
        return row | {"read, s": time.perf_counter() - started, "MB": rows.nbytes / 1e6}


def show(title: str, rows: dict) -> None:
    print(markdown(rows, title, lambda _, figure: f"{figure:.3g}"), end="\n\n", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = {
        f"{ours}, {width} wide": acting(ours, peer, width, actor_width=width, layer_norm=False)
        for ours, peer in (("ct_sac", SAC), ("ct_td3", TD3))
        for width in (64, 256)
    }
    rows["ct_sac, 256 wide, with LayerNorm"] = acting("ct_sac", SAC, 256, actor_width=256)
    rows["picard, 5 choices, against DQN"] = acting("picard", DQN, 64, choices=5)
    rows["picard, one action, against SAC"] = acting("picard", SAC, 64)
    show("one observation", rows)
    cases = [(50e-6, lanes) for lanes in (64, 32, 1)] + [(500e-6, 16), (500e-6, 16, 2)]
    show(
        "a step",
        {
            f"{name} {case}": collecting(name, *case)
            for name in ("picard", "ct_sac")
            for case in cases
        },
    )
    cases = [(seconds, lanes) for seconds in (0.0, 5e-3) for lanes in (64, 1_024)]
    show("a batch's step", {f"picard {case}": batched("picard", *case) for case in cases})
    show("decisions", {f"{count:,}": saving(count) for count in (300_000, 3_000_000)})
    command = partial(
        subprocess.run, [sys.executable, "-m", "hamflow", "--help"], capture_output=True
    )
    print(f"hamflow --help: {median(timeit.repeat(command, number=1, repeat=9)):.2f} s")
