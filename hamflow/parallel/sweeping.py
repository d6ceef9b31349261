"""Many runs over seeds and settings, in one folder that remembers which are done."""

import inspect
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium

from hamflow.algorithms import Algorithm
from hamflow.data.logged import is_log
from hamflow.envs import TimedEnv
from hamflow.errors import DivergenceError, RunFolderError, SettingError, WorkerError, require_count
from hamflow.parallel.jobs import MOST_AT_ONCE, completed
from hamflow.parallel.plan import Group, groups_of
from hamflow.plumbing import files
from hamflow.plumbing.files import read_json, write_json
from hamflow.report import ranking
from hamflow.runs import run_folder
from hamflow.runs.run_folder import CONFIG, read_status
from hamflow.training.api import resume, train

REQUEST, CONTENTS = "request.json", "contents.json"


def sweep(
    algorithms: Algorithm | Sequence[Algorithm],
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
        algorithms: One name or class, or several.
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
    if any(_exists_once(group.arguments.get("env")) for group in groups):
        if workers > 1 or ray:
            raise SettingError(
                "This environment exists only once, so its runs have to take turns. Leave out"
                " workers and ray, or pass a function that builds a new one at every call."
            )
        workers = 1
    homes = _homes(groups, out := Path(out).resolve())
    # Seed by seed, so that a sweep that is stopped early has some of everything.
    runs = {
        f"{homes[group].name}/seed-{seed}": (group, seed)
        for seed, group in product(groups[0].seeds, groups)
    }
    jobs = {
        name: partial(_run, group.arguments | {"seed": seed, "progress": False}, out / name)
        for name, (group, seed) in runs.items()
        if not _has_ended(out / name)
    }
    cores = max(group.arguments.get("threads", 1) for group in groups)
    gpus = any(str(group.arguments.get("device", "cpu")) != "cpu" for group in groups)
    failures = {}
    with closing(completed(jobs, workers, ray, cores=cores, gpus=int(gpus))) as outcomes:
        for count, (name, outcome) in enumerate(outcomes, 1):
            try:
                _put(outcome.result(), out / name)
                news = read_status(out / name)
            except Exception as error:
                failures[name], news = error, f"failed: {error}"
            print(f"[{count}/{len(jobs)}] {name} {news}", file=sys.stderr)

    ended = defaultdict(list)
    for name, (group, _) in runs.items():
        if name not in failures:
            ended[group.task, group.label].append(out / name)
    ranks = ranking.rank(ended, out)
    for name, failure in failures.items():
        others = f"\nThe others:\n{ranking.table(ranks)}" if ranks else ""
        raise WorkerError(
            f"{len(failures)} of {len(jobs)} runs failed. Mend the cause and sweep again. {name}"
            f" failed with {type(failure).__name__}: {failure}{others}"
        ) from failure
    return ranks


def _exists_once(env: object) -> bool:
    return env.simulator.is_single if isinstance(env, TimedEnv) else isinstance(env, gymnasium.Env)


def _homes(groups: list[Group], out: Path) -> dict[Group, Path]:
    """The folder of each group, which holds its request. An earlier one may have another name."""
    earlier = {}
    for file in sorted(out.glob(f"*/{REQUEST}")):
        with files.blaming(file):
            if any(file.parent.glob(f"*/{CONFIG}")):
                earlier[file.parent] = read_json(file)
    key = partial(json.dumps, sort_keys=True)
    known, homes = {key(request): folder for folder, request in earlier.items()}, {}
    for group in groups:
        home, now = out / group.folder, group.request
        if earlier.get(home) != now:
            home = known.pop(key(now), home)
        before = earlier.get(home, now)
        if changed := [name for name in before | now if before.get(name) != now.get(name)]:
            raise RunFolderError(
                f"The runs in {home} have another {', '.join(changed)}. Pass the same as then,"
                " or choose a new folder."
            )
        if home in earlier and (home / CONTENTS).exists():
            with files.blaming(home / CONTENTS):
                then = read_json(home / CONTENTS)
            if stale := [name for name in then if then[name] != group.contents.get(name)]:
                raise RunFolderError(
                    f"The data behind {', '.join(stale)} has changed since the runs in {home}: a"
                    " file, or a value that your code reads. Restore it, or choose a new folder. If"
                    f" it cannot matter to the results, delete their {CONTENTS}."
                )
        homes[group] = home
    for group, home in homes.items():
        write_json(home / REQUEST, group.request)
        write_json(home / CONTENTS, group.contents)
    return homes


def _has_ended(folder: Path) -> bool:
    return read_status(folder) in ("finished", "diverged", "stopped")


def _run(arguments: dict[str, Any], folder: Path) -> dict[Path, bytes]:
    """Take one run to its end. On a machine that cannot see the sweep, return its files."""
    if folder.with_name(REQUEST).exists():
        _finish(arguments, folder)
        return {}
    with tempfile.TemporaryDirectory() as away:
        _finish(arguments, run := Path(away, "run"))
        found = (file for file in run.rglob("[!.]*") if file.is_file())
        return {file.relative_to(run): file.read_bytes() for file in found}


def _finish(arguments: dict[str, Any], folder: Path) -> None:
    try:
        if (folder / CONFIG).exists() and (folder / run_folder.STATE).exists():
            again = inspect.signature(resume).parameters
            given = {name: arguments[name] for name in again if name in arguments}
            if is_log(log := arguments.get("log")):
                given["env"] = log
            resume(folder, **given)
        elif not _has_ended(folder):
            if folder.exists():
                # It has no checkpoint to go on from.
                with run_folder.held(folder, new=False):
                    run_folder.empty(folder)
            train(out=folder, **arguments)
    except DivergenceError:
        # Where the summary records it, that is the run's result.
        if not _has_ended(folder):
            raise


def _put(sent: dict[Path, bytes], folder: Path) -> None:
    # The summary comes last, because it says that the run is whole.
    for name in sorted(sent, key=lambda name: name == Path(run_folder.SUMMARY)):
        files.replace(folder / name, partial(Path.write_bytes, data=sent[name]))
    if not _has_ended(folder):
        raise RunFolderError(
            f"The worker left no summary in {folder}. If its machine has a folder of its own under"
            " that path, remove it, or choose another."
        )
