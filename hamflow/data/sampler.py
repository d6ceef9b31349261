"""Sampling transitions in proportion to their duration."""

from pathlib import Path
from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor
from torchrl.data.replay_buffers import Sampler, Storage

from hamflow import keys
from hamflow.errors import SettingError
from hamflow.plumbing import archive


class DurationSampler(Sampler):
    """A TorchRL sampler that draws a moment of stored time, and returns the row that holds it.

    The noise of a rate estimate has variance ∝ 1/u, so this is the efficient weighting. It also
    makes the fixed point the true value under any clock, and lets the mean duration limit the flow
    step, not the shortest. It needs flat storage that is written as a ring, which is the default.
    """

    _ends: Tensor
    _start: Tensor
    _cursor: int

    def __init__(self, key: NestedKey = ("next", keys.DURATION)) -> None:
        self.key = key
        self._empty()

    def mark_update(self, index: int | Tensor, *, storage: Storage | None = None) -> None:
        assert storage is not None
        index = torch.as_tensor(index).cpu().reshape(-1)[-storage.max_size :]
        durations = storage.get(index).get(self.key).reshape(-1).cpu().double()
        if not (durations > 0).all():
            raise SettingError(
                f"A transition has a duration of {durations.min().item()}, but a duration must be"
                " positive. Store the time that the step really advanced."
            )
        if not len(self._ends):
            self._ends = torch.zeros(storage.max_size, dtype=torch.float64)
        ends = self._ends[self._cursor - 1] + durations.cumsum(0)
        # The oldest row that remains began when the last row overwritten ended.
        overwritten = self._ends[index[-1]] if len(index) < storage.max_size else self._ends.max()
        self._start = torch.maximum(self._start, overwritten)
        self._ends[index] = ends
        self._cursor = int(index[-1]) + 1

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        if not len(storage):
            raise RuntimeError("The replay buffer is empty. Extend it before sampling.")
        newer, older = self._ends[: self._cursor], self._ends[self._cursor : len(storage)]
        # One moment from each equal slice of time: sorted moments search the ring in order, which
        # is several times faster, and a shuffle then makes every part of the batch a fair sample.
        jitter = torch.rand(batch_size, dtype=torch.float64, generator=self._rng)
        moments = torch.lerp(
            self._start, newer[-1], (torch.arange(batch_size) + jitter) / batch_size
        )
        split = int(torch.searchsorted(moments, older[-1], right=True)) if len(older) else 0
        index = torch.cat(
            [
                torch.searchsorted(older, moments[:split]) + self._cursor,
                torch.searchsorted(newer[:-1], moments[split:]),
            ]
        )
        return index[torch.randperm(batch_size, generator=self._rng)], {}

    def state_dict(self) -> dict[str, Any]:
        cursor = torch.tensor(self._cursor)
        return {"ends": self._ends.clone(), "start": self._start.clone(), "cursor": cursor}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._ends, self._start = state_dict["ends"].clone(), state_dict["start"].clone()
        self._cursor = int(state_dict["cursor"])

    def dumps(self, path: str | Path) -> None:
        archive.write(Path(path, "durations.safetensors"), self.state_dict())

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(archive.read(Path(path, "durations.safetensors")))

    def _empty(self) -> None:
        # When each row's hold ends, on a line along which all holds ever stored lie end to end.
        self._ends = torch.zeros(0, dtype=torch.float64)
        self._start = torch.zeros((), dtype=torch.float64)
        self._cursor = 0
