"""What each phase of a run costs, by algorithm, size and interface, for docs/results.md.

    python recipes/benchmarks/costs.py [--table] [PATTERN ...]

Each interface gets a new process on one thread. The API goes first and compiles afresh, and the
others find its compiled code on disk. A recipe is run with its task and its sizes changed.
"""

import os
import resource
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from common.ledger import Ledger, Row, markdown
from common.phases import timed_phases

import hamflow
from hamflow import cli, training
from hamflow.algorithms import ALGORITHMS
from hamflow.parallel.jobs import completed

RECIPES = Path(__file__).parents[1]
SIZES = {
    "small": {"states": 2, "lanes": 1, "width": 64, "decisions": 10_000, "updates": 1_000},
    "wide": {"states": 100, "lanes": 1_024, "width": 512, "decisions": 131_072, "updates": 50},
    "long": {"states": 2, "lanes": 1_024, "width": 64, "decisions": 10**7, "updates": 1_000},
}
HAVE_RECIPES = ("picard", "ct_sac", "ct_td3", "ct_ddpg")


def by_api(algorithm: str, states: int, out: str, **settings) -> None:
    hamflow.train(algorithm, "lq", states=states, out=out, **settings)


def by_command(algorithm: str, **settings) -> None:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    assert cli.main(["train", algorithm, "--env", "lq", *flags]) == 0


def by_recipe(algorithm: str, states: int, out: str, **settings) -> None:
    def new_agent(*arguments, standard=training.new_agent, **choices):
        return standard(*arguments, **choices | settings | {"networks": None})

    env = hamflow.make("lq", states=states)
    with (
        mock.patch("hamflow.make", return_value=env),
        mock.patch.object(training, "new_agent", new_agent),
    ):
        if algorithm == "picard":
            runpy.run_path(f"{RECIPES}/picard_soft.py")["learn"](env, out, None)
        else:
            sys.path.append(str(RECIPES))
            sys.argv = ["recipe", "--out", out]
            runpy.run_path(f"{RECIPES}/{algorithm}.py", run_name="__main__")


def measure(interface, algorithm: str, size: str, folder: str) -> Row:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/cache"
    settings = SIZES[size] | {"evaluations": 4, "compile": True}
    # At their own rate, gated networks diverge at ten times their width.
    settings["learning_rate"] = 1e-4
    decisions, updates = settings["decisions"], settings["updates"]
    with timed_phases() as seconds:
        interface(
            algorithm, out=f"{folder}/{interface.__name__}", replay_capacity=decisions, **settings
        )
    row = {
        f"{phase}, s": seconds[phase]
        for phase in ("starting", "compiling", "evaluating", "saving", "all")
    }
    row["collecting, µs"] = (seconds["collecting"] + seconds["storing"]) / decisions * 1e6
    row |= {f"{phase}, µs": seconds[phase] / updates * 1e6 for phase in ("sampling", "updating")}
    row["peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {name: round(figure, 2) for name, figure in row.items()}


def costs(size: str, algorithm: str) -> Row:
    """The interfaces end in the same loop, so beyond small runs the algorithms with a recipe stand
    for the others."""
    interfaces = {"API": by_api}
    if size == "small" or (size == "wide" and algorithm in HAVE_RECIPES):
        interfaces |= {"command": by_command} | (
            {"recipe": by_recipe} if algorithm in HAVE_RECIPES else {}
        )
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            n: partial(measure, each, algorithm, size, folder) for n, each in interfaces.items()
        }
        return {name: outcome.result() for name, outcome in completed(jobs, 1, fresh=True)}


def default_cheetah(seed: int) -> Row:
    """Shares of the time after starting and compiling."""
    with tempfile.TemporaryDirectory() as folder, timed_phases() as seconds:
        agent = hamflow.train("ct_sac", "cheetah-run", seed=seed, out=folder)
    whole = seconds.pop("all") - seconds.pop("starting") - seconds.pop("compiling")
    score = hamflow.evaluate(agent, hamflow.make("cheetah-run"), seed=1_000 + seed).reward_sum
    shares = {f"{phase}, %": 100 * each / whole for phase, each in seconds.items()}
    return {"seconds": whole, "reward_sum": score} | shares


JOBS = {f"{size} {name}": partial(costs, size, name) for size in SIZES for name in ALGORITHMS}
JOBS["cheetah-run 9"] = partial(default_cheetah, 9)

if __name__ == "__main__":
    ledger = Ledger("costs")
    ledger.run_chosen(JOBS, __doc__)
    rows = ledger.rows()
    tables = {
        size: {
            f"{name}, {interface}": row
            for name in ALGORITHMS
            for interface, row in rows.get(f"{size} {name}", {}).items()
        }
        for size in SIZES
    }
    tables["default"] = {name: row for name, row in rows.items() if name.startswith("cheetah")}
    for title, table in tables.items():
        print(
            markdown(table, title, lambda _, x: f"{x:,.0f}" if x >= 100 else f"{x:.1f}"), end="\n\n"
        )
