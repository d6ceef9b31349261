"""Replay storage that keeps each transition in one row of one tensor."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Storage

from hamflow import keys
from hamflow.errors import require_count

TRANSITION_KEYS: tuple[str | tuple[str, str], ...] = (
    keys.OBSERVATION,
    keys.ACTION,
    ("next", keys.OBSERVATION),
    ("next", keys.DURATION),
    ("next", keys.REWARD),
    ("next", keys.REWARD_RATE),
    ("next", keys.LUMP),
    ("next", keys.MIDPOINT),
    ("next", keys.MIDPOINT_DURATION),
    ("next", keys.MIDPOINT_REWARD),
    ("next", keys.TERMINATED),
    *(("next", key) for key in keys.COEFFICIENTS),
)
"""What the losses and the sampler read."""


class PackedStorage(Storage):
    """A TorchRL storage of flat transitions, for a `ReplayBuffer`.

    A sampled row costs one trip to memory, where a tensor for each key costs ten. It keeps those
    of `TRANSITION_KEYS` that the first batch has, as float32, and returns them in their own dtype.
    Without `midpoints` it leaves out the observations that only Richardson's estimate reads.
    """

    _blanks: dict[Any, Tensor]
    _length: int

    def __init__(self, max_size: int, *, midpoints: bool = True) -> None:
        require_count("The replay capacity", max_size)
        # Otherwise TorchRL keeps its counters in locked shared memory, for other processes.
        super().__init__(max_size, compilable=True)
        self._keys = [k for k in TRANSITION_KEYS if midpoints or k != ("next", keys.MIDPOINT)]
        self._empty()

    def set(self, cursor: int | Tensor, data: TensorDictBase, *, set_cursor: bool = True) -> None:
        index = torch.as_tensor(cursor).cpu().reshape(-1)
        if data.numel() != len(index):
            raise ValueError(
                f"PackedStorage takes flat transitions, but got batch size {list(data.shape)}."
                " Pass batch.reshape(-1)."
            )
        data = data.reshape(-1)
        if not self._blanks:
            found = {key: data.get(key, None) for key in self._keys}
            self._blanks = {k: torch.zeros_like(v[0]) for k, v in found.items() if v is not None}
            width = sum(blank.numel() for blank in self._blanks.values())
            device = next(iter(self._blanks.values())).device
            self._rows = torch.empty(self.max_size, width, dtype=torch.float32, device=device)
        rows = torch.cat([data.get(key).reshape(len(index), -1).float() for key in self._blanks], 1)
        # It lives where its data comes from, also after loading.
        self._rows = self._rows.to(rows.device)
        # Of a batch longer than the ring, only the newest rows survive.
        self._rows[index[-self.max_size :]] = rows[-self.max_size :].detach()
        self._length = max(self._length, int(index.max()) + 1)

    def get(self, index: int | slice | Tensor) -> TensorDictBase:
        rows = self._rows[: self._length]
        if isinstance(index, Tensor) and index.ndim == 1 and index.dtype == torch.long:
            rows = rows.index_select(0, index.to(rows.device))
        else:
            rows = rows[index]
        columns = rows.split([blank.numel() for blank in self._blanks.values()], -1)
        batch_size = rows.shape[:-1]
        entries = {
            key: column.reshape((*batch_size, *blank.shape)).to(blank.dtype)
            for (key, blank), column in zip(self._blanks.items(), columns, strict=True)
        }
        return TensorDict(entries, batch_size)

    def __len__(self) -> int:
        return self._length

    def contains(self, item: int | Tensor) -> bool | Tensor:
        return (item >= 0) & (item < self._length)

    def state_dict(self) -> dict[str, Any]:
        """It shares the rows, as a module's `state_dict` shares its weights."""
        blanks = {_name(key): blank for key, blank in self._blanks.items()}
        return {"blanks": blanks, "rows": self._rows[: self._length]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        blanks, rows = state_dict["blanks"], state_dict["rows"]
        self._blanks = {key: blanks[_name(key)] for key in self._keys if _name(key) in blanks}
        self._rows = torch.empty(self.max_size, rows.shape[1], dtype=torch.float32)
        self._rows[: len(rows)], self._length = rows, len(rows)

    def _empty(self) -> None:
        self._blanks = {}
        self._rows = torch.empty(0, 0)
        self._length = 0


def _name(key: str | tuple[str, ...]) -> str:
    return key if isinstance(key, str) else ".".join(key)
