"""The one way to run something in another process of this machine."""

import copy
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import gymnasium
import psutil
from gymnasium.envs.registration import load_env_creator
from loky.backend import get_context

from hamflow.errors import HamflowError, WorkerError
from hamflow.plumbing import interruption

PATIENCE = 5.0
"""The seconds that a worker gets to answer or to end, once it has been asked to stop."""


class WorkerDiedError(WorkerError):
    """A worker that ended without an answer."""


class Worker:
    """A process that calls methods of the object that `build` makes there. It ends with its parent.

    With `forks`, it is a fork where that is safe, which spares it the seconds of importing torch.
    Otherwise it is a new interpreter, which needs no main guard in the user's script.
    """

    def __init__(self, build: Callable[[], Any], *, forks: bool) -> None:
        forks = forks and sys.platform == "linux"
        context: Any = multiprocessing.get_context("fork") if forks else get_context("loky")
        self._pipe, theirs = context.Pipe()
        is_main = threading.current_thread() is threading.main_thread()
        arguments = build if forks else portable(build), theirs, os.getpid(), forks and is_main
        options = {} if forks else {"env": {"OMP_NUM_THREADS": "1"}}
        self._process = context.Process(target=_serve, args=arguments, **options)
        with theirs:
            self._process.start()
        self._is_busy = False
        # At exit, multiprocessing would wait for it for ever.
        self._kill = Finalize(self, _kill, [self._process], exitpriority=0)

    def send(self, method: str, *arguments: Any) -> None:
        """Begin a call. `result` gives its outcome."""
        self._is_busy = True
        with suppress(OSError):
            self._pipe.send((method, arguments))

    def result(self) -> Any:
        """Wait for the call. Errors that are not hamflow's own come as a `WorkerError`."""
        try:
            while not self._pipe.poll(PATIENCE):
                # A child of the worker's may keep its end of the pipe open.
                if not self._process.is_alive():
                    raise EOFError
                if interruption.is_pending():
                    raise WorkerError("A worker process hung, and was ended by the signal to stop.")
            answer = cloudpickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError) as error:
            raise WorkerDiedError(
                "A worker process has died, perhaps for lack of memory. Free some, or run its work"
                " in the main process to see why, as processes=0 does for an environment."
            ) from error
        self._is_busy = False
        if isinstance(answer, HamflowError):
            raise answer
        return answer


def stop(workers: Iterable[Worker]) -> None:
    """Ask them all to end, and kill those that do not. A run gets SIGTERM, and so saves."""
    workers, deadline = list(workers), time.monotonic() + PATIENCE
    for worker in workers:
        with suppress(OSError):
            worker._pipe.send(None)
        if worker._is_busy:
            worker._process.terminate()
    for worker in workers:
        worker._process.join(max(0.0, deadline - time.monotonic()))
        worker._kill()


def portable[Result](job: Callable[[], Result]) -> Callable[[], Result]:
    """`job` for another interpreter, with lambdas and with the Gymnasium ids registered here."""
    specs = []
    spec: Any
    for spec in map(copy.copy, list(gymnasium.registry.values())):
        # An id that cannot travel matters only to a job that uses it, which then says so.
        with suppress(Exception):
            if str(spec.entry_point).startswith("__main__:"):
                spec.entry_point = load_env_creator(str(spec.entry_point))
            specs.append(cloudpickle.dumps(spec))
    return partial(_unpacked, specs, cloudpickle.dumps(job))


def _unpacked(specs: list[bytes], job: bytes) -> Any:
    for content in specs:
        with suppress(Exception):
            spec = cloudpickle.loads(content)
            gymnasium.registry[spec.id] = spec
    return cloudpickle.loads(job)()


def _serve(build: Callable[[], Any], pipe: Connection, parent: int, is_tied: bool) -> None:
    if is_tied:
        # PR_SET_PDEATHSIG, which works even while a simulator holds the interpreter's lock.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # Ctrl-C reaches the parent too, which decides. Unlike ignoring it, a handler does not pass to
    # programs that the worker starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    served = None
    with suppress(EOFError, OSError):
        while request := pipe.recv():
            try:
                served = build() if served is None else served
                answer = cloudpickle.dumps(getattr(served, request[0])(*request[1]))
            except HamflowError as error:
                answer = cloudpickle.dumps(error)
            except Exception:
                failure = WorkerError(f"A worker process failed:\n{traceback.format_exc()}")
                answer = cloudpickle.dumps(failure)
            pipe.send_bytes(answer)
    if hasattr(served, "close"):
        served.close()  # type: ignore[union-attr]


def _end_with(parent: int) -> None:
    # An orphan gets another parent, except on Windows.
    first = os.getppid()
    while psutil.pid_exists(parent) and os.getppid() == first:
        time.sleep(0.2)
    os._exit(1)


def _kill(process: Any) -> None:
    if process.is_alive():
        psutil.Process(process.pid).kill()
    process.join()
