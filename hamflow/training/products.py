"""Sending the large matrix products of a recorded graph to the processor's fastest kernels.

The choice follows from what the processor can do, never from timing, so runs are repeatable.
"""

from typing import Literal

import torch
from torch import Tensor, fx

aten = torch.ops.aten

Precision = Literal["float32", "mixed", "bfloat16"]
"""Which large products take bfloat16 inputs: none, those of the backward pass, or all."""

LEAST_WORK = 2**21
"""Multiplications below which oneDNN's cost for each call outweighs its speed."""
LEAST_SIDE = 24
"""Thinner products, such as a network's first and last, always stay in float32."""


def supported(precision: Precision) -> Precision:
    """`precision` if the processor multiplies bfloat16 natively, and otherwise float32."""
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return precision if native and torch.backends.mkldnn.is_available() else "float32"


def accelerate(graph: fx.Graph, precision: Precision) -> None:
    """Rewrite the large float32 products of `graph`, whose nodes still hold their shapes."""
    # torch's default, MKL, runs at half of oneDNN's speed on AMD processors.
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
    for node in list(graph.nodes):
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, left, right = node.args
        first, second = left.meta["val"], right.meta["val"]
        if first.dtype != torch.float32 or not first.is_cpu:
            continue
        # A layer's forward pass adds a bias, and the backward pass does not.
        backward = not bias
        sides = (len(first), len(second), second.shape[1])
        if min(sides) == 1:
            product = _as_sum
        elif not _is_large(*sides, backward):
            continue
        elif precision == "bfloat16" or (precision == "mixed" and backward):
            product = _in_bfloat16
        elif has_onednn and first.is_contiguous():
            product = _with_onednn
        else:
            continue
        with graph.inserting_before(node):
            tracer = fx.proxy.GraphAppendingTracer(graph)
            result = product(fx.Proxy(left, tracer), fx.Proxy(right, tracer))
            if bias:
                result = aten.add.Tensor(result, fx.Proxy(bias[0], tracer))
        result.node.meta = node.meta
        node.replace_all_uses_with(result.node)
        graph.erase_node(node)


def _is_large(rows: int, inner: int, columns: int, backward: bool) -> bool:
    if backward and inner >= max(rows, columns) and min(rows, columns) > 2:
        # MKL is at its slowest on the gradient of a weight.
        return rows * inner * columns >= LEAST_WORK // 8
    return rows * inner * columns >= LEAST_WORK and min(rows, inner, columns) >= LEAST_SIDE


def _as_sum(left: fx.Proxy, right: fx.Proxy) -> fx.Proxy:
    """A product with a vector, in a form that the compiler fuses with what is around it."""
    terms = aten.mul.Tensor(aten.unsqueeze.default(left, 2), right)
    return aten.sum.dim_IntList(terms, [1])


def _in_bfloat16(left: fx.Proxy, right: fx.Proxy) -> fx.Proxy:
    halves = (aten._to_copy.default(side, dtype=torch.bfloat16) for side in (left, right))
    return aten._to_copy.default(aten.mm.default(*halves), dtype=torch.float32)


def _with_onednn(left: fx.Proxy, right: fx.Proxy) -> fx.Proxy:
    return torch.ops.hamflow.onednn_mm.default(left, right)


# An operator of our own, because torch's compiler takes oneDNN's only with constant weights.
torch.library.define("hamflow::onednn_mm", "(Tensor left, Tensor right) -> Tensor")


@torch.library.impl("hamflow::onednn_mm", "cpu")
def _onednn_mm(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), None, "none", [], "")


@torch.library.register_fake("hamflow::onednn_mm")
def _onednn_mm_shape(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(left.shape[0], right.shape[1])
