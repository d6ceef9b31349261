"""A stand-in for a GPU: a device of torch's own kind, whose numbers lie in the processor's memory.

It refuses to mix with the processor wherever CUDA does, and NumPy cannot read it. Registering a
device cannot be undone, so only a process of its own imports this.
"""

import ctypes
from functools import partial

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
PLUMBING = ("copy_", "_to_copy", "_unsafe_view")
TAKE_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
waits = []
"""The operations so far that a CUDA graph could not hold, since they involve the processor."""
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabelled(tensor, kind):
    """The same memory under another of DLPack's kinds of device."""
    if tensor._is_zerotensor():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
    capsule = torch._C._to_dlpack(tensor)
    ctypes.c_int32.from_address(_pointer(capsule, b"dltensor") + 8).value = kind
    plain = torch._C._from_dlpack(capsule)
    # DLPack does not keep the strides of axes of length 1.
    return _view(aten.as_strided.default, plain, tensor.shape, tensor.stride())


def _view(op, *args, **kwargs):
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)


def _run(op, *args, **kwargs):
    if op.is_view:
        return _view(op, *args, **kwargs)
    checked = (args[0], args[2:]) if op.overloadpacket in TAKE_INDICES else (args, kwargs)
    for each in pytree.tree_leaves(checked):
        is_stray = isinstance(each, torch.Tensor) and each.is_cpu and each.ndim
        if (is_stray and op is not aten._copy_from.default) or isinstance(each, torch.Generator):
            raise RuntimeError(f"{op} got something from the processor, and a tensor from {NAME}.")
    if op.overloadpacket in TAKE_INDICES and args[0].is_cpu:
        raise RuntimeError(f"{op} got indices from {NAME} for a tensor on the processor.")
    is_copy = op is aten._copy_from.default and args[0].device != args[1].device
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
    if op is aten.index.Tensor:
        reads = any(i is not None and (i.is_cpu or i.dtype == torch.bool) for i in args[1])
    if is_copy or reads:
        waits.append(op)
    origins = {}

    def plain(each):
        if isinstance(each, torch.device):
            return torch.device("cpu")
        if isinstance(each, torch.Tensor):
            twin = each if each.is_cpu else _relabelled(each, 1)
            origins[id(twin)] = each
            return twin
        return each

    args, kwargs = pytree.tree_map(plain, (args, kwargs))
    if op is aten._copy_from.default:
        return origins[id(args[1].copy_(args[0]))]
    results = op(*args, **kwargs)
    return pytree.tree_map_only(
        torch.Tensor, lambda x: origins[id(x)] if id(x) in origins else _relabelled(x, 12), results
    )


_setup_privateuseone_for_python_backend(NAME)
getattr(torch, NAME).synchronize = lambda *_: None
_kernels = torch.library.Library("aten", "IMPL")
_registered = torch._C._dispatch_get_registrations_for_dispatch_key
_own, _composite = set(_registered("CPU")), set(_registered("CompositeExplicitAutograd"))
for _name in _own | _composite | {"aten::_copy_from"}:
    _packet, _, _overload = _name.removeprefix("aten::").partition(".")
    if _name.startswith("aten::") and hasattr(aten, _packet):
        _op = getattr(getattr(aten, _packet), _overload or "default")
        _is_plumbing = _op.is_view or torch.Tag.inplace_view in _op.tags or _packet in PLUMBING
        if _name in _own or not _is_plumbing:
            _kernels.impl(_op, partial(_run, _op), "PrivateUse1")
