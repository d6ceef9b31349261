"""Lanes that are stepped in other processes."""

import multiprocessing
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from hamflow.actions import ActionSet
from hamflow.envs.custom.reader import EnvRecipe, Reader
from hamflow.errors import HamflowError, WorkerError
from hamflow.layouts import Layout


def process_context() -> Any:
    """Forking, where it is safe, spares a process the seconds that importing torch takes."""
    return multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class Workers:
    """Answers as a `Reader` does, with its lanes shared among up to `processes` of them."""

    def __init__(self, recipe: EnvRecipe, count: int, processes: int) -> None:
        edges = np.linspace(0, count, min(count, processes) + 1).astype(int).tolist()
        self._shares = [range(*pair) for pair in pairwise(edges)]
        context = process_context()
        self._pipes, self._processes = [], []
        for share in self._shares:
            ours, theirs = context.Pipe()
            build = partial(Reader, recipe, len(share), share.start)
            arguments = CloudpickleWrapper(build), theirs, ours  # type: ignore[type-var]
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def spaces(self) -> tuple[Layout, ActionSet]:
        return self._call("spaces", [()] * len(self._shares))[0]

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        seed_of, calls = dict(zip(lanes, seeds, strict=True)), []
        for share in self._shares:
            own = [lane for lane in share if lane in seed_of]
            calls.append(([lane - share.start for lane in own], [seed_of[lane] for lane in own]))
        return np.concatenate(self._call("reset", calls))

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        answers = self._call("step", [(actions[each.start : each.stop],) for each in self._shares])
        return tuple(map(np.concatenate, zip(*answers, strict=True)))

    def close(self) -> None:
        for pipe in self._pipes:
            with closing(pipe), suppress(OSError):
                pipe.send(None)
        for process in self._processes:
            process.join(5)
            process.kill()

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            for pipe, each in zip(self._pipes, arguments, strict=True):
                pipe.send((method, each))
            answers = [pipe.recv() for pipe in self._pipes]
        except (EOFError, OSError) as error:
            raise WorkerError(
                "A process that steps your environment has died. Pass processes=0 to see why."
            ) from error
        for answer in answers:
            if isinstance(answer, HamflowError):
                raise answer
        return answers


def _serve(build: CloudpickleWrapper, pipe: Connection, other_end: Connection) -> None:
    # With the other end closed here, the pipe ends when the learner is killed.
    other_end.close()
    # The learner hears these too, and needs the lanes until it has saved. A handler, unlike
    # ignoring them, does not pass to programs that the environment starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    torch.set_num_threads(1)
    reader = None
    with suppress(EOFError, OSError):
        while request := pipe.recv():
            try:
                reader = reader or build()
                answer = getattr(reader, request[0])(*request[1])
            except HamflowError as error:
                answer = error
            except Exception:
                answer = WorkerError(f"Your environment failed:\n{traceback.format_exc()}")
            pipe.send(answer)
    if reader:
        reader.close()
