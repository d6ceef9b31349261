"""Replay storage that keeps each transition in one row of one tensor."""

from pathlib import Path
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from torch import Tensor
from torchrl.data import Storage

from hamflow import keys
from hamflow.errors import require_count
from hamflow.plumbing import archive


class PackedStorage(Storage):
    """A TorchRL storage of flat transitions, for a `ReplayBuffer`.

    A sampled row costs one trip to memory, where a tensor for each key costs ten. It keeps all the
    tensors that the first batch has, exactly. Without `midpoints` it leaves out the observations
    that only Richardson's estimate reads.
    """

    _blanks: dict[Any, Tensor]
    _length: int

    def __init__(self, max_size: int, *, midpoints: bool = True) -> None:
        require_count("The replay capacity", max_size)
        # Otherwise TorchRL keeps its counters in locked shared memory, for other processes.
        super().__init__(max_size, compilable=True)
        self._left_out = () if midpoints else (keys.MIDPOINT, ("next", keys.MIDPOINT))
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
            found = data.exclude(*self._left_out).items(include_nested=True, leaves_only=True)
            self._blanks = {key: torch.zeros_like(entry[0]) for key, entry in found}
        rows = torch.cat([_packed(key, data.get(key)) for key in self._blanks], 1)
        if not self._length:
            self._rows = rows.new_empty(self.max_size, rows.shape[1])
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
        widths = [x.numel() * _floats_each(key, x.dtype) for key, x in self._blanks.items()]
        batch_size, entries = rows.shape[:-1], {}
        for (key, blank), column in zip(self._blanks.items(), rows.split(widths, -1), strict=True):
            if _is_reinterpreted(key, blank.dtype):
                column = column.flatten().clone().view(blank.dtype)
            entries[key] = column.reshape((*batch_size, *blank.shape)).to(blank.dtype)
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
        self._blanks = {_key(name): blank for name, blank in blanks.items()}
        self._rows = torch.empty(self.max_size, rows.shape[1], dtype=torch.float32)
        self._rows[: len(rows)], self._length = rows, len(rows)

    def dumps(self, path: str | Path) -> None:
        archive.write(Path(path, "rows.safetensors"), self.state_dict())

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(archive.read(Path(path, "rows.safetensors")))

    def _empty(self) -> None:
        self._blanks = {}
        self._rows = torch.empty(0, 0)
        self._length = 0


def _is_reinterpreted(key: NestedKey, dtype: torch.dtype) -> bool:
    """Whether an entry's bytes are stored, since float32 would round it. Discrete actions fit."""
    is_choice = key == keys.ACTION and dtype == torch.int64
    return dtype.itemsize >= 4 and dtype != torch.float32 and not is_choice


def _floats_each(key: NestedKey, dtype: torch.dtype) -> int:
    return dtype.itemsize // 4 if _is_reinterpreted(key, dtype) else 1


def _packed(key: NestedKey, entry: Tensor) -> Tensor:
    is_bytes = _is_reinterpreted(key, entry.dtype)
    floats = entry.flatten().contiguous().view(torch.float32) if is_bytes else entry.float()
    return floats.reshape(len(entry), -1)


def _name(key: NestedKey) -> str:
    return ".".join(part.replace(".", "\0") for part in ((key,) if isinstance(key, str) else key))


def _key(name: str) -> NestedKey:
    return unravel_key(tuple(part.replace("\0", ".") for part in name.split(".")))
