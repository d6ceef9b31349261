"""Running independent jobs side by side, in local processes or on Ray."""

import operator
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import loky

from hamflow.errors import HamflowError, WorkerError
from hamflow.plumbing import cluster
from hamflow.plumbing.processes import Worker, WorkerDiedError, portable, stop

TRIES = 3
"""A job whose worker dies is given to a new one, this many times in all."""
MOST_AT_ONCE = 1_024


def completed[Result](
    jobs: Mapping[str, Callable[[], Result]],
    workers: int = 0,
    ray: str | None = None,
    *,
    cores: int = 1,
    gpus: int = 0,
    fresh: bool = False,
) -> Generator[tuple[str, Future[Result]]]:
    """The name and the outcome of each job as it ends. Closing the iterator stops the others.

    Args:
        jobs: Functions, which cloudpickle sends to the workers.
        workers: How many run at a time. By default, as many as there are cores for.
        ray: The address of the Ray to run them on.
        cores: What each job needs.
        gpus: The same. Without Ray, such jobs run one at a time by default.
        fresh: Whether each local job gets a new process, as a measurement of start-up needs.
    """
    if not jobs:
        return
    with ExitStack() as stack:
        runner: _Local | _OnRay
        if ray is None:
            workers = workers or (1 if gpus else max(1, loky.cpu_count() // cores))
            runner = _Local(fresh)
        else:
            runner = _OnRay(stack.enter_context(cluster.connected(ray)), cores, gpus)
            cluster.require_room(ray, {"CPU": cores, "GPU": gpus})
        waiters = ThreadPoolExecutor(workers or MOST_AT_ONCE)
        stack.callback(waiters.shutdown, cancel_futures=True)
        stack.enter_context(closing(runner))
        names = {waiters.submit(_insist, runner, job): name for name, job in jobs.items()}
        for future in as_completed(names):
            yield names[future], future


@contextmanager
def in_background[Result](job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start `job`, and yield a function that waits for its result. Leaving the block stops it."""
    worker = Worker(lambda: job, forks=True)
    try:
        worker.send("__call__")
        yield worker.result
    finally:
        stop([worker])


def _insist[Result](runner: "_Local | _OnRay", job: Callable[[], Result]) -> Result:
    for _ in range(TRIES):
        if runner.is_closed:
            break
        try:
            return runner.run(job)
        except runner.deaths:
            continue
    raise WorkerError(
        f"Its worker died {TRIES} times. If memory ran out, use fewer workers or a smaller"
        " replay_capacity. Otherwise run it alone to see why."
    )


class _Local:
    deaths = WorkerDiedError

    def __init__(self, fresh: bool) -> None:
        self.is_closed, self._fresh = False, fresh
        self._idle: list[Worker] = []
        self._all: list[Worker] = []

    def run[Result](self, job: Callable[[], Result]) -> Result:
        try:
            worker = self._idle.pop()
        except IndexError:
            self._all.append(worker := Worker(lambda: operator.call, forks=False))
        if self.is_closed:
            # It was closed while this one started.
            stop([worker])
        worker.send("__call__", portable(job))
        try:
            return worker.result()
        finally:
            # After an error, what it leaves behind is unknown.
            if self._fresh or sys.exception():
                stop([worker])
            else:
                self._idle.append(worker)

    def close(self) -> None:
        self.is_closed = True
        stop(self._all)


class _OnRay:
    def __init__(self, ray: Any, cores: int, gpus: int) -> None:
        self.is_closed, self._ray = False, ray
        errors = ray.exceptions
        self.deaths = errors.WorkerCrashedError, errors.NodeDiedError, errors.OutOfMemoryError
        self._remote = ray.remote(num_cpus=cores, num_gpus=gpus, max_retries=0)(lambda job: job())
        self._tasks: list[Any] = []

    def run[Result](self, job: Callable[[], Result]) -> Result:
        self._tasks.append(task := self._remote.remote(portable(job)))
        try:
            return self._ray.get(task)
        except HamflowError as error:
            raise error.cause from error  # type: ignore[attr-defined]
        finally:
            self._tasks.remove(task)

    def close(self) -> None:
        self.is_closed = True
        for task in list(self._tasks):
            self._ray.cancel(task, force=True)
