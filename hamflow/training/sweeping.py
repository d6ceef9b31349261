"""Many runs over seeds and settings, in one folder that remembers which are done."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from hamflow.errors import DivergenceError, RunFolderError, WorkerError, require_count
from hamflow.report import ranking
from hamflow.report.files import read_json
from hamflow.training import archive, run_folder
from hamflow.training.assembly import resume, train
from hamflow.training.jobs import MOST_AT_ONCE, completed
from hamflow.training.plan import Group, groups_of
from hamflow.training.saving import CONFIG, write_json

REQUEST = "request.json"


def sweep(
    algorithms: str | Sequence[str],
    env: Any = None,
    *,
    out: str | Path,
    seeds: Iterable[int] = range(5),
    vary: Mapping[str, Sequence[Any]] | None = None,
    workers: int = 0,
    ray: str | None = None,
    **settings: Any,
) -> list[ranking.Rank]:
    """Train each algorithm with each combination of `vary` on each seed, and rank the results.

    Called again, it skips the runs that ended and resumes the others. `out` gets sweep.csv,
    sweep.png and a folder for each run.

    Args:
        algorithms: One name, or several.
        env: As for `hamflow.train`.
        out: The folder of the sweep.
        seeds: The seeds of every combination.
        vary: For any keywords of `hamflow.train`, "env" included, the values to try.
        workers: How many runs go at a time. By default, as many as there are cores for.
        ray: To run on Ray: a cluster's address, or "local" for one that starts on this machine.
        **settings: Keywords of `hamflow.train` that all runs share.
    """
    require_count("workers", workers, least=0, most=MOST_AT_ONCE)
    groups = groups_of(algorithms, env, seeds, vary or {}, settings)
    out = Path(out).resolve()
    for group in groups:
        _require_same(out / group.folder, group)
    jobs = {}
    # Seed by seed, so that a sweep that is stopped early has some of everything.
    for seed, group in product(groups[0].seeds, groups):
        if not _has_ended(folder := out / group.folder / f"seed-{seed}"):
            jobs[str(folder.relative_to(out))] = (group.arguments | {"seed": seed}, folder)
    for group in groups:
        write_json(out / group.folder / REQUEST, group.request)

    cores = max(group.arguments.get("threads", 1) for group in groups)
    gpus = any(str(group.arguments.get("device", "cpu")) != "cpu" for group in groups)
    failures = {}
    with tempfile.NamedTemporaryFile(prefix=".sweeping-", dir=out) as mark:
        calls = {name: partial(_run, *job, Path(mark.name)) for name, job in jobs.items()}
        with closing(completed(calls, workers, ray, cores=cores, gpus=int(gpus))) as outcomes:
            for count, (name, outcome) in enumerate(outcomes, 1):
                if error := outcome.exception():
                    failures[name] = error
                else:
                    _put(outcome.result(), out / name)
                news = f"failed: {error}" if error else _status(out / name)
                print(f"[{count}/{len(jobs)}] {name} {news}", file=sys.stderr)

    runs = {
        group: [f for seed in group.seeds if _has_ended(f := out / group.folder / f"seed-{seed}")]
        for group in groups
    }
    ranks = ranking.rank({(g.task, g.label): folders for g, folders in runs.items()}, out)
    for name, error in failures.items():
        raise WorkerError(
            f"{len(failures)} of {len(jobs)} runs failed, and the others are in {out}. Mend the"
            f" cause and sweep again. {name} failed with {type(error).__name__}: {error}"
        ) from error
    return ranks


def _require_same(folder: Path, group: Group) -> None:
    if (file := folder / REQUEST).exists():
        with archive.blaming(file):
            before, now = read_json(file), group.request
            changed = [name for name in before | now if before.get(name) != now.get(name)]
        if changed and any(folder.glob(f"*/{CONFIG}")):
            raise RunFolderError(
                f"The runs in {folder} have another {', '.join(changed)}. Pass the same as then,"
                " or choose a new folder."
            )


def _status(folder: Path) -> str | None:
    with archive.blaming(file := folder / run_folder.SUMMARY):
        return read_json(file)["status"] if file.exists() else None


def _has_ended(folder: Path) -> bool:
    return _status(folder) in ("finished", "diverged", "stopped")


def _run(arguments: dict[str, Any], folder: Path, mark: Path) -> dict[Path, bytes]:
    """Take one run to its end. Where the sweep's `mark` is out of sight, return its files."""
    if mark.exists():
        _finish(arguments, folder)
        return {}
    with tempfile.TemporaryDirectory() as away:
        _finish(arguments, Path(away))
        files = (file for file in Path(away).rglob("[!.]*") if file.is_file())
        return {file.relative_to(away): file.read_bytes() for file in files}


def _finish(arguments: dict[str, Any], folder: Path) -> None:
    is_begun = (folder / CONFIG).exists()
    # The summary records a divergence, which is a result.
    with suppress(DivergenceError):
        if is_begun and (folder / run_folder.STATE).exists():
            again = ("env", "networks", "probe", "callback", "logger", "device")
            resume(folder, progress=False, **{k: arguments[k] for k in again if k in arguments})
        elif not _has_ended(folder):
            if folder.exists():
                with run_folder.held(folder, new=False):
                    shutil.rmtree(folder)
            train(out=folder, **arguments | {"progress": False})
    if not _has_ended(folder):
        raise WorkerError("It diverged before training began. Train it alone to see where.")


def _put(files: dict[Path, bytes], folder: Path) -> None:
    # The summary comes last, because it says that the run is whole.
    for name in sorted(files, key=lambda name: name == Path(run_folder.SUMMARY)):
        archive.replace(folder / name, partial(Path.write_bytes, data=files[name]))
