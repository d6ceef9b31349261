"""Nested state in one safetensors file, which is replaced whole and checked when it is read."""

import json
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from hamflow.errors import SettingError
from hamflow.plumbing import files


def write(path: Path, state: Mapping[str, Any]) -> None:
    """Save dictionaries of tensors, arrays, TensorDicts and what JSON holds."""
    tensors: dict[str, Tensor] = {}
    outline = json.dumps(_outline(state, "", tensors))
    # One entry, because safetensors writes several in any order.
    metadata = {"hamflow": f"{checksum(outline, tensors)} {outline}"}
    files.replace(path, lambda partial: save_file(tensors, partial, metadata))


def read(path: Path) -> dict[str, Any]:
    """What `write` saved."""
    with files.blaming(path), safe_open(path, "pt") as file:
        stored, outline = file.metadata()["hamflow"].split(" ", 1)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if stored != checksum(outline, tensors):
            raise ValueError("its checksum does not match")
        return _filled(json.loads(outline), tensors)


def _outline(state: Any, name: str, tensors: dict[str, Tensor]) -> list[Any]:
    """`state` as [kind, content], with its arrays moved into `tensors`."""
    if isinstance(state, TensorDictBase):
        return ["tensordict", [list(state.shape), _outline(dict(state.items()), name, tensors)]]
    if isinstance(state, Mapping):
        parts = {key: _outline(part, f"{name}{key}/", tensors) for key, part in state.items()}
        # A TensorDict's state_dict, as in TorchRL's buffers, keeps its batch sizes apart.
        notes = getattr(state, "_metadata", {}).items()
        sizes = {key: note["batch_size"] for key, note in notes if "batch_size" in note}
        return ["batched", [parts, sizes]] if sizes else ["dict", parts]
    if isinstance(state, Tensor | np.ndarray):
        tensor = torch.as_tensor(state).detach().cpu().contiguous()
        # safetensors refuses shared memory, and copying all would double a replay's.
        memory = tensor.untyped_storage()
        if any(each.untyped_storage().data_ptr() == memory.data_ptr() for each in tensors.values()):
            tensor = tensor.clone()
        # Keys that hold a slash can spell the same path.
        label = name[:-1]
        while label in tensors:
            label += "'"
        tensors[label] = tensor
        return ["tensor" if isinstance(state, Tensor) else "array", label]
    try:
        json.dumps(state)
    except TypeError as error:
        raise SettingError(
            f"A checkpoint cannot hold {name[:-1]} without pickle ({error}). Pass"
            " checkpoint_seconds=0 to train without checkpoints."
        ) from error
    return ["plain", state]


def _filled(outline: list[Any], tensors: dict[str, Tensor]) -> Any:
    kind, content = outline
    if kind == "tensordict":
        return TensorDict(_filled(content[1], tensors), content[0])
    if kind == "batched":
        state: Any = OrderedDict(_filled(["dict", content[0]], tensors))
        state._metadata = {
            key: {"batch_size": torch.Size(size), "device": None}
            for key, size in content[1].items()
        }
        return state
    if kind == "dict":
        return {key: _filled(part, tensors) for key, part in content.items()}
    if kind == "plain":
        return content
    # A copy, so that nothing stays mapped to a file that the next checkpoint replaces.
    tensor = tensors.pop(content).clone()
    return tensor if kind == "tensor" else tensor.numpy()


def checksum(outline: str, tensors: dict[str, Tensor]) -> str:
    total = zlib.crc32(outline.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
