"""Measure the algorithms against exact solutions, for docs/results.md.

    python recipes/benchmarks/accuracy.py [STUDY ...]

It takes about 90 minutes on two cores, and resumes where it stopped. Defaults were chosen on seeds
0 to 2, so seeds here begin at 3.
"""

import dataclasses
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from common.ledger import Ledger, Row, markdown

import hamflow
from hamflow import clocks
from hamflow.envs.catalogue import task_named
from hamflow.evaluation.accuracy import Judge
from hamflow.problems.task import LinearQuadratic

RECIPE = Path(__file__).parents[1] / "picard_soft.py"
FLOWS = ("hard", "soft")


def recipe(flags: str, cold: bool = True) -> Row:
    """Both flows through the recipe, timed from outside. A cold run has no compiled code."""
    with tempfile.TemporaryDirectory() as folder:
        cache = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"} if cold else {}
        command = [sys.executable, RECIPE, *flags.split(), "--out", f"{folder}/run"]
        started = time.perf_counter()
        subprocess.run(command, env=os.environ | cache, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        summary = json.loads(Path(folder, "run", "summary.json").read_text())
    row = {
        f"{flow} {name}": figure
        for flow in FLOWS
        for name, figure in summary[flow].items()
        if name != "temperature"
    }
    return row | ({"seconds": seconds} if cold else {})


def on_clock(name: str, flow: str, clock: clocks.Clock, duration: float, **settings: int) -> Row:
    """One flow on another clock than the task's own."""
    torch.set_num_threads(1)
    task = task_named(name)
    judge = Judge(task, task.temperature * (flow == "soft"))
    env = hamflow.make(name, clock=clock, episode_duration=duration)
    agent = hamflow.train("picard", env, temperature=judge.temperature, progress=False, **settings)
    return judge.measure(agent) | {"rate_error": judge.rate_error(agent)}


def with_defaults(
    algorithm: str, name: str, seed: int, settings: dict | None = None, **options: float
) -> Row:
    """An algorithm with its defaults, judged at the temperature at which it ends."""
    torch.set_num_threads(1)
    started = time.perf_counter()
    env = hamflow.make(name, **options)
    agent = hamflow.train(algorithm, env, seed=seed, progress=False, **settings or {})
    seconds = time.perf_counter() - started
    judge = Judge(task_named(name, **options), agent.model.temperature)
    return judge.measure(agent) | {"rate_error": judge.rate_error(agent), "seconds": seconds}


def ppo(name: str, seed: int) -> Row:
    """The recipe's algorithm, which has no q to judge."""
    torch.set_num_threads(1)
    algorithm, started = runpy.run_path(RECIPE.with_name("ct_ppo.py"))["CTPPO"], time.perf_counter()
    agent = hamflow.train(algorithm, name, seed=seed, decisions=300_000, progress=False)
    return {"seconds": time.perf_counter() - started} | Judge(task_named(name), 0.0).measure(agent)


def with_residual(name: str, seed: int) -> Row:
    """picard with the task's defaults, and the check that needs no reference."""
    torch.set_num_threads(1)
    started = time.perf_counter()
    agent = hamflow.train("picard", env := hamflow.make(name), seed=seed, progress=False)
    row = {"seconds": time.perf_counter() - started, **Judge(task_named(name), 0.0).measure(agent)}
    return row | {"residual": hamflow.hjb_residual(agent, env).rms}


def oscillator(seed: int) -> Row:
    """A linear plant with three states, a growing oscillation and two actions, as a user's SDE."""
    torch.set_num_threads(1)
    dynamics = torch.tensor([[0.3, 2.0, 0.0], [-2.0, 0.3, 0.5], [0.0, 0.0, -1.0]])
    control, identity = torch.eye(3)[:, 1:], torch.eye(3, dtype=torch.float64)
    task = task_named("lq", states=3)
    problem = dataclasses.replace(
        task.problem, drift=lambda x, a: x @ dynamics.T.to(x) + a @ control.T.to(x)
    )
    matrices = dynamics.double(), control.double(), 0.6 * identity, identity, identity[:2, :2] / 2
    task = dataclasses.replace(task, problem=problem, structure=LinearQuadratic(*matrices))
    env = hamflow.from_sde(
        drift=problem.drift,
        diffusion=problem.diffusion,
        reward_rate=problem.reward_rate,
        initial_state=problem.initial_state,
        action_low=problem.actions.low,
        action_high=problem.actions.high,
        episode_duration=task.episode_duration,
        clock=task.clock,
    )
    agent = hamflow.train("picard", env, discount_rate=0.8, seed=seed, progress=False)
    return Judge(task, 0.0).measure(agent)


def in_other_units(flow: str, seed: int) -> Row:
    """How far the pendulum's actions move, as a share of their range, when units change."""
    task = task_named("pendulum")
    problem = task.problem
    observations = problem.observe(task.value_states(16_384, torch.Generator().manual_seed(0)))

    def actions(tick: float, worth: float) -> torch.Tensor:
        env = hamflow.from_sde(
            drift=lambda x, a: problem.drift(x, a) * tick,
            diffusion=lambda x, a: problem.diffusion(x, a) * tick**0.5,
            reward_rate=lambda x, a: problem.reward_rate(x, a) * tick * worth,
            initial_state=problem.initial_state,
            observe=problem.observe,
            action_low=problem.actions.low,
            action_high=problem.actions.high,
            episode_duration=task.episode_duration / tick,
            clock=clocks.Uniform(*(end / tick for end in dataclasses.astuple(task.clock))),
        )
        agent = hamflow.train(
            "picard",
            env,
            discount_rate=task.discount_rate * tick,
            temperature=task.temperature * (flow == "soft") * tick * worth,
            seed=seed,
            progress=False,
        )
        return agent.act(observations) / (problem.actions.high[0] - problem.actions.low[0])

    usual, row = actions(1, 1), {}
    for name, units in {"milliseconds": (1e-3, 1), "rewards × 1,000": (1, 1e3)}.items():
        shift = (actions(*units) - usual).abs()
        row |= {f"{name}, mean": shift.mean().item(), f"{name}, 95%": shift.quantile(0.95).item()}
    return row


TASKS = {"double-well": "--env double-well"} | {
    f"lq-{states}": f"--env lq --states {states}" for states in (1, 4, 16)
}
ESTIMATES = {"plain": {"richardson": False}, "Richardson": {}, "generator": {"generator": True}}
# Each study has its jobs, and how many run at once. The recipe takes both cores by itself.
STUDIES = {
    "main": ({f"pendulum, seed {s}": partial(recipe, f"--seed {s}") for s in range(3, 6)}, 1),
    "oscillator": ({f"oscillator, seed {s}": partial(oscillator, s) for s in range(3, 6)}, 2),
    "tasks": ({name: partial(recipe, f"{flags} --seed 3") for name, flags in TASKS.items()}, 1),
    "coarse": (
        {
            f"{flow}, {'Richardson' if on else 'plain'}": partial(
                on_clock, "double-well", flow, clocks.Uniform(0.05, 0.25), 3, richardson=on, seed=3
            )
            for flow in FLOWS
            for on in (False, True)
        },
        2,
    ),
    "short": (
        {
            f"{name}, {flow}": partial(
                on_clock, name, flow, clocks.Uniform(0.002, 0.01), 2.0, seed=3
            )
            for name in ("pendulum", "lq")
            for flow in FLOWS
        },
        2,
    ),
    "single-critic": (
        {
            f"{algorithm}, {name}, seed {seed}": partial(with_defaults, algorithm, name, seed)
            for seed in (3, 4, 5)
            for algorithm in ("ct_sac", "ct_td3")
            for name in ("pendulum", "lq")
        },
        2,
    ),
    "martingale": (
        {
            f"{label}, seed {seed}": partial(with_defaults, "ct_ddpg", name, seed, **options)
            for seed in range(3, 8)
            for label, name, options in (
                ("pendulum", "pendulum", {}),
                ("lq with a horizon", "lq", {"horizon": 2.0}),
            )
        },
        2,
    ),
    "ppo": (
        {
            f"{name}, seed {s}": partial(ppo, name, s)
            for s in (5, 6, 7)
            for name in ("pendulum", "lq")
        },
        2,
    ),
    "finance": (
        {
            f"{name}, seed {seed}": partial(with_residual, name, seed)
            for name in ("merton", "execution", "market-making", "hjb-100")
            for seed in (3, 4, 5)
        },
        2,
    ),
    "estimates": (
        {
            label: partial(with_defaults, "picard", "pendulum", 3, settings)
            for label, settings in ESTIMATES.items()
        },
        2,
    ),
    "units": ({flow: partial(in_other_units, flow, 3) for flow in FLOWS}, 2),
    "long": ({"seed 3": partial(recipe, "--seed 3 --decisions 35000000", cold=False)}, 1),
    "seeds": ({f"seed {s}": partial(recipe, f"--seed {s}", cold=False) for s in range(8, 23)}, 1),
}


def cell(column: str, figure: float) -> str:
    style = ".3f" if "variation" in column else ".2%"
    return format(figure, {"seconds": ".0f", "residual": ".2g"}.get(column, style))


if __name__ == "__main__":
    for study in sys.argv[1:] or STUDIES:
        jobs, processes = STUDIES[study]
        ledger = Ledger(f"accuracy/{study}")
        ledger.run(jobs, processes)
        print(f"\n{markdown(ledger.rows(), study, cell)}\n")
