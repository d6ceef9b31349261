"""Sending the large matrix products of a recorded graph to the processor's fastest kernels.

The choice follows from what the processor can do, never from timing, so runs are repeatable.
"""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, fx

aten = torch.ops.aten

Precision = Literal["float32", "mixed", "bfloat16"]
"""Which large products take bfloat16 inputs: none, those of the backward pass, or all."""
Product = Callable[[fx.Proxy, fx.Proxy], fx.Proxy]

LEAST_WORK = 2**21
"""Multiplications below which oneDNN's cost for each call outweighs its speed."""
LEAST_SIDE = 24
"""Thinner products, such as a network's first and last, stay in float32 in narrow networks."""
LEAST_WIDTH = 192
"""Hidden units from which those too are worth bfloat16, where that is the precision."""


def supported(precision: Precision) -> Precision:
    """`precision` if the processor multiplies bfloat16 natively, and otherwise float32."""
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return precision if native and torch.backends.mkldnn.is_available() else "float32"


def accelerate(graph: fx.Graph, precision: Precision) -> None:
    """Rewrite the large float32 products of `graph`, whose nodes still hold their shapes."""
    for node in list(graph.nodes):
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, left, right = node.args
        first, second = left.meta["val"], right.meta["val"]
        if first.dtype != torch.float32 or not first.is_cpu:
            continue
        # A layer's forward pass adds a bias, and the backward pass does not.
        if (product := _kernel(first, second, not bias, precision)) is None:
            continue
        with graph.inserting_before(node):
            tracer = fx.proxy.GraphAppendingTracer(graph)
            result = product(fx.Proxy(left, tracer), fx.Proxy(right, tracer))
            if bias:
                result = aten.add.Tensor(result, fx.Proxy(bias[0], tracer))
        result.node.meta = node.meta
        node.replace_all_uses_with(result.node)
        graph.erase_node(node)


def _kernel(first: Tensor, second: Tensor, backward: bool, precision: Precision) -> Product | None:
    """How to multiply `first` by `second`, unless torch's default is best."""
    sides = rows, inner, columns = len(first), len(second), second.shape[1]
    if min(sides) == 1:
        return _as_sum
    is_large = _is_large(*sides, backward)
    if is_large and (precision == "bfloat16" or (precision == "mixed" and backward)):
        return _in_bfloat16
    is_wide = max(inner, columns) >= LEAST_WIDTH and rows * inner * columns >= LEAST_WORK // 4
    if precision == "bfloat16" and is_wide:
        if backward:
            return _in_bfloat16
        if inner < columns:
            return _in_two_parts
    # torch's default, MKL, runs at half of oneDNN's speed on AMD processors.
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
    return _with_onednn if is_large and has_onednn and first.is_contiguous() else None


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
    return _widened(aten.mm.default(_rounded(left), _rounded(right)))


def _in_two_parts(left: fx.Proxy, right: fx.Proxy) -> fx.Proxy:
    """A first layer. What rounding takes from its inputs comes in beside them, so that states
    which a short hold sets apart stay apart."""
    # Masking the low bits, because the compiler would drop a rounding that is undone at once.
    bits = aten.bitwise_and.Scalar(aten.view.dtype(left, torch.int32), -(2**16))
    coarse = aten.view.dtype(bits, torch.float32)
    parts = aten.cat.default([coarse, aten.sub.Tensor(left, coarse)], 1)
    weight = aten.t.default(right)
    return _in_bfloat16(parts, aten.t.default(aten.cat.default([weight, weight], 1)))


def _rounded(matrix: fx.Proxy) -> fx.Proxy:
    """In bfloat16, which a matrix and its transpose share."""
    if matrix.node.target is aten.t.default:
        return aten.t.default(_rounded(fx.Proxy(matrix.node.all_input_nodes[0], matrix.tracer)))
    return aten._to_copy.default(matrix, dtype=torch.bfloat16)


def _widened(matrix: fx.Proxy) -> fx.Proxy:
    return aten._to_copy.default(matrix, dtype=torch.float32)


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
