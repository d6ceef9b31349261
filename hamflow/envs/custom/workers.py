"""Lanes that are stepped in other processes."""

import signal
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from hamflow.actions import ActionSet
from hamflow.envs.custom.reader import EnvRecipe, Reader
from hamflow.layouts import Layout
from hamflow.plumbing.processes import Worker, stop
from hamflow.plumbing.seeds import seed_globals, stream


class Workers:
    """Answers as a `Reader` does, with its lanes shared among up to `processes` of them."""

    def __init__(self, recipe: EnvRecipe, count: int, processes: int, seed: int = 0) -> None:
        edges = np.linspace(0, count, min(count, processes) + 1).astype(int).tolist()
        self._shares = [range(*pair) for pair in pairwise(edges)]
        self._workers = [
            Worker(partial(_Share, recipe, each, seed), forks=True) for each in self._shares
        ]

    def spaces(self) -> tuple[Layout, ActionSet, int]:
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
        stop(self._workers)

    def _call(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        for worker, each in zip(self._workers, arguments, strict=True):
            worker.send(method, *each)
        return [worker.result() for worker in self._workers]


class _Share(Reader):
    """A worker's lanes. A fork has its parent's global generators, so they are seeded here."""

    def __init__(self, recipe: EnvRecipe, lanes: range, seed: int) -> None:
        # The learner hears it too, and needs the lanes until it has saved.
        signal.signal(signal.SIGTERM, lambda *_: None)
        torch.set_num_threads(1)
        seed_globals(stream(seed, f"worker {lanes.start}"))
        super().__init__(recipe, len(lanes), lanes.start)

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        if seeds:
            seed_globals(seeds[0])
        return super().reset(lanes, seeds)
