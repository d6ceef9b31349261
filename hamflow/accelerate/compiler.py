"""Turning a function of tensors, backward pass included, into one fast call."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.dialect.common.cse_pass import CSEPass
from torch.fx.passes.shape_prop import ShapeProp

from hamflow.accelerate.pairing import pair_products
from hamflow.accelerate.products import Precision, accelerate
from hamflow.plumbing import seeds
from hamflow.plumbing.threads import start_autograd, undisturbed

WARM_UPS = 3
"""The calls up to the one that captures a CUDA graph."""
_FUNCTIONS = (
    *("add", "sub", "mul", "div", "neg", "pow", "exp", "rsqrt", "where", "sum", "mean"),
    *("mm", "addmm", "t", "transpose", "select", "squeeze", "unsqueeze", "cat", "stack"),
)
_METHODS = ("view", "expand")
_OPTIONS = {
    # Together these cut a cold compilation from over a minute to about 15 s.
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,
    "cpp_cache_precompile_headers": False,
    "cpp_wrapper": True,
    "cpp_wrapper_build_separate": True,
    # Draw the same random numbers as eager code.
    "fallback_random": True,
}


class BuildError(RuntimeError):
    """The C++ compiler is missing, or cannot build. The message is one line."""


# Tracing makes so many objects that collecting them takes a sixth of its time.
@undisturbed()
def compiled(
    function: Callable[..., Sequence[Tensor]],
    example: Sequence[Tensor],
    native: bool,
    precision: Precision,
    expected: Sequence[Tensor] = (),
) -> Callable[..., Sequence[Tensor]]:
    """`function` as a graph of tensor operations, and with `native` as machine code.

    On a GPU it is a CUDA graph, which launches all its kernels at once.

    Recording leaves autograd and TensorDict's bookkeeping behind, which `torch.compile` would
    spend most of a short run analysing. The graph holds for inputs shaped like `example`. Tensors
    that `function` closes over are read afresh at every call. Where machine code cannot be built,
    it raises `BuildError`. `expected` is what an earlier call returned for `example`.
    """
    start_autograd()
    with seeds.forked():
        graph = make_fx(function)(*example)
    with seeds.forked(), torch.no_grad():
        for found, wanted in zip(graph(*example), expected, strict=False):
            if (found - wanted).norm() > 1e-5 * wanted.norm():
                raise RuntimeError("it depends on Python's own state or random numbers")
    with seeds.forked():
        # Two equal results may be shared only if nothing writes into one, as some gradients do.
        if any(_writes(node) for node in graph.graph.nodes):
            with torch.no_grad():
                graph = make_fx(torch.func.functionalize(graph))(*example)
    accelerate(graph.graph, precision)
    graph = _without_repeats(graph)
    if precision == "bfloat16":
        with seeds.forked(), torch.no_grad():
            ShapeProp(graph).propagate(*example)
        pair_products(graph)
        graph = _without_repeats(graph)
    if example[0].is_cuda:
        replayed = CudaGraphModule(torch.no_grad()(graph), WARM_UPS, device=example[0].device)
        with seeds.forked():
            for _ in range(WARM_UPS):
                replayed(*example)
        return replayed
    if not native:
        return _interpreted(graph)
    from torch import _inductor

    # On Windows, torch calls Visual Studio's compiler whatever its list says.
    names = ["cl"] if sys.platform == "win32" else _inductor.config.cpp.cxx
    if not any(name and shutil.which(name) for name in (os.environ.get("CXX"), *names)):
        raise BuildError("No C++ compiler was found")
    try:
        with torch.no_grad():
            return torch.no_grad()(_inductor.compile(graph, list(example), _OPTIONS))
    except Exception as error:
        # The graph has already run once, so the fault is the toolchain's, under whichever name
        # this version of torch gives it.
        raise BuildError(f"The C++ compiler cannot build: {_why_unbuilt(error)}") from error


def _why_unbuilt(error: Exception) -> str:
    """The cause and the remedy, out of the pages that a failed build prints."""
    headers = sysconfig.get_path("include")
    errors = [line.strip() for line in str(error).splitlines() if "error:" in line]
    if any("Python.h" in line for line in errors):
        return f"{headers} has no Python.h. Install Python's headers, such as python3-dev"
    if " " in str(home := Path(torch.__file__).parent):
        return f"torch cannot link from {home}. Install it under a path without spaces"
    first = (errors or str(error).strip().splitlines() or [type(error).__name__])[0]
    return f"{first[:200].rstrip('.')}. Name a compiler that works in the variable CXX"


def _interpreted(graph: fx.GraphModule) -> Callable[..., Sequence[Tensor]]:
    """With the commonest operations called by torch's own functions, which saves a third."""
    for node in graph.graph.nodes:
        if isinstance(node.target, OpOverload) and node.target.namespace == "aten":
            if (name := node.target.overloadpacket.__name__) in _FUNCTIONS:
                node.target = getattr(torch, name)
            elif name in _METHODS:
                node.op, node.target = "call_method", name
    graph.recompile()
    return torch.inference_mode()(graph)


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _without_repeats(graph: fx.GraphModule) -> fx.GraphModule:
    """Compute once what the function computed twice, such as with and without gradients."""
    first_reads: dict[tuple[object, ...], fx.Node] = {}
    for node in list(graph.graph.nodes):
        node.meta.clear()
        if node.target in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            node.replace_all_uses_with(node.args[0])
        elif node.op == "get_attr":
            tensor = attrgetter(node.target)(graph)
            memory = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            node.replace_all_uses_with(first_reads.setdefault(memory, node))
    graph.graph.eliminate_dead_code()
    # Two draws look alike too. torch's own list of them is incomplete, and its tags are not.
    operations = (node.target for node in graph.graph.nodes if isinstance(node.target, OpOverload))
    draws = {op.overloadpacket for op in operations if torch.Tag.nondeterministic_seeded in op.tags}
    return CSEPass(banned_ops=draws).call(graph).graph_module
