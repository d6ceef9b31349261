"""One job in a second process, while this one does another."""

import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from hamflow.envs.custom.workers import process_context
from hamflow.errors import HamflowError, WorkerError


@contextmanager
def beside[Result](job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start `job`, and yield a function that waits for its result. Leaving the block stops it.

    A `Pool` waits forever for a worker that died, and for a lock that a worker held when the pool
    stopped it. A pipe has no lock, and ends with its process.
    """
    context = process_context()
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(job, theirs), daemon=True)
    with theirs:
        process.start()

    def result() -> Result:
        try:
            answer, error = ours.recv()
        except EOFError:
            raise WorkerError(
                "The second process has died, perhaps for lack of memory. Free some, or pass fewer"
                " decisions."
            ) from None
        if error is not None:
            raise error
        return answer

    with ours:
        try:
            yield result
        finally:
            process.terminate()
            process.join(5)
            process.kill()
            process.join()


def _answer(job: Callable[[], Any], pipe: Connection) -> None:
    # Ctrl-C reaches both processes, and a run that got two signals would end without saving.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        pipe.send((job(), None))
    except HamflowError as error:
        pipe.send((None, error))
    except Exception:
        pipe.send((None, WorkerError(f"The second process failed:\n{traceback.format_exc()}")))
