"""A file of finished measurements, so that a benchmark resumes where it stopped."""

import argparse
import json
import os
import re
from collections.abc import Callable
from contextlib import closing
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from hamflow.errors import DivergenceError
from hamflow.parallel.jobs import completed

Row = dict[str, Any]
Job = Callable[[], Row]


class Ledger:
    """One line of JSON for each named job. Delete a line, or the file, to measure again."""

    def __init__(self, name: str, *, fresh: bool = True) -> None:
        """With `fresh`, each job gets a new process."""
        self.fresh = fresh
        self.path = Path(__file__).parents[1] / "results" / f"{name}.jsonl"
        self.path.parent.mkdir(exist_ok=True)
        self.path.touch()

    def rows(self) -> dict[str, Row]:
        lines = self.path.read_text().splitlines()
        return {row.pop("job"): row for row in map(json.loads, lines)}

    def run(self, jobs: dict[str, Job], processes: int = 1, ray: str | None = None) -> None:
        """Run the jobs that have no row yet on a sweep's workers, saving results as they come."""
        done = self.rows()
        left = {name: partial(_measure, job) for name, job in jobs.items() if name not in done}
        with closing(completed(left, processes, ray, fresh=self.fresh)) as outcomes:
            for name, outcome in outcomes:
                row = {"job": name} | outcome.result()
                with self.path.open("a") as file:
                    print(json.dumps(row), file=file)
                print(row, flush=True)

    def run_chosen(self, jobs: dict[str, Job], description: str, processes: int = 2) -> None:
        """Run the jobs that the command line's patterns match."""
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("patterns", nargs="*", default=["*"])
        parser.add_argument("--table", action="store_true", help="run nothing")
        parser.add_argument("--processes", type=int, default=processes, help="jobs at a time")
        parser.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster to run them on")
        flags = parser.parse_args()
        if not (chosen := {n: jobs[n] for p in flags.patterns for n in jobs if fnmatch(n, p)}):
            parser.error(f"No job matches. Jobs are named like {next(iter(jobs))!r}.")
        if not flags.table:
            self.run(chosen, flags.processes, flags.ray)


def markdown(rows: dict[str, Row], title: str, cell: Callable[[str, float], str]) -> str:
    """`rows` as a table, with each figure written by `cell(column, figure)`."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    for name in sorted(rows, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(4), name)):
        row = rows[name]
        lines.append([name, *("" if row.get(c) is None else cell(c, row[c]) for c in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def processor_seconds() -> float:
    """This process's and the compiler's. With one core to itself, that is the wall time."""
    return sum(os.times()[:4])


def _measure(job: Job) -> Row:
    try:
        figures = job().items()
    except DivergenceError:
        return {"diverged": 1}
    return {k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in figures}
