"""The time and memory of `read_log`, beside pandas reading the same file, for docs/results.md.

python recipes/benchmarks/reading.py
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common.ledger import markdown
from pyarrow import csv, parquet

from hamflow.tables import read_log

COLUMNS = {"time": "time", "observation": ["x", "y", "z"], "action": "action", "reward": "reward"}


def write(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    milliseconds = 1_700_000_000_000 + random.integers(20, 100, rows).cumsum()
    numbers = {
        name: random.normal(size=rows).round(5) for name in ("x", "y", "z", "action", "reward")
    }
    dated = pa.table({"time": milliseconds.astype("datetime64[ms]"), **numbers})
    csv.write_csv(dated, folder / "dates.csv")
    csv.write_csv(pa.table({"time": milliseconds, **numbers}), folder / "numbers.csv")
    parquet.write_table(dated, folder / "dates.parquet")


def timed(file: Path, ours: bool) -> tuple[float, float]:
    """Seconds, and the peak megabytes of a process that does nothing else."""
    started = time.perf_counter()
    if ours:
        read_log(file, **COLUMNS, reward_is="rate")
    elif file.suffix == ".csv":
        pd.read_csv(file)
    else:
        pd.read_parquet(file)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


if __name__ == "__main__":
    table = {}
    for rows in (1_000_000, 10_000_000):
        pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
        with pool, tempfile.TemporaryDirectory() as folder:
            pool.apply(write, (Path(folder), rows))
            for file in sorted(Path(folder).iterdir()):
                turns = [
                    [pool.apply(timed, (file, ours)) for ours in (True, False)] for _ in range(3)
                ]
                (ours, memory), (theirs, their_memory) = np.median(turns, 0)
                table[f"{rows:,} rows, {file.name}"] = {
                    "seconds": ours,
                    "pandas": theirs,
                    "ratio": ours / theirs,
                    "MB": memory,
                    "pandas MB": their_memory,
                }
    print(markdown(table, "file", lambda column, x: f"{x:.0f}" if "MB" in column else f"{x:.2f}"))
