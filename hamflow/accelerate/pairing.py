"""Taking like products of a recorded graph two at a time, such as those of twin critics.

oneDNN spends about 25 µs on preparing each call, which is a sixth of a 256 × 400 × 300 product.
"""

from collections.abc import Iterator

import torch
from torch import fx
from torch.fx.passes.tools_common import stable_topological_sort

aten = torch.ops.aten


def pair_products(module: fx.GraphModule) -> None:
    """Make one batched product of each pair in `module`, whose nodes hold their `tensor_meta`."""
    graph = module.graph
    tracer = fx.proxy.GraphAppendingTracer(graph)
    for pair in list(_pairs(graph)):
        with graph.inserting_before(max(pair)):
            sides = []
            for operands in zip(*(node.all_input_nodes for node in pair), strict=True):
                stack = aten.stack.default([fx.Proxy(_stored(x), tracer) for x in operands])
                sides.append(aten.transpose.int(stack, 1, 2) if _is_turned(operands[0]) else stack)
            products = aten.bmm.default(*sides)
            for index, node in enumerate(pair):
                node.replace_all_uses_with(aten.select.int(products, 0, index).node)
    stable_topological_sort(module)


def _pairs(graph: fx.Graph) -> Iterator[list[fx.Node]]:
    depths: dict[fx.Node, int] = {}
    waiting: dict[object, fx.Node] = {}
    for node in graph.nodes:
        operands = node.all_input_nodes
        depths[node] = max((depths[x] for x in operands), default=0)
        if node.target is not aten.mm.default or len(operands) < 2:
            continue
        if node.meta["tensor_meta"].dtype == torch.bfloat16:
            # Neither needs the other's result, if as many products lead up to each.
            depths[node] += 1
            kind = depths[node], *((x.meta["tensor_meta"].shape, _is_turned(x)) for x in operands)
            if (other := waiting.pop(kind, None)) is None:
                waiting[kind] = node
            else:
                # The backward pass meets twins in reverse. In one order, both share their stacks.
                yield sorted([other, node], key=lambda x: min(map(_stored, x.all_input_nodes)))


def _is_turned(matrix: fx.Node) -> bool:
    return matrix.target is aten.t.default and not _is_turned(matrix.all_input_nodes[0])


def _stored(matrix: fx.Node) -> fx.Node:
    """`matrix` before any transposing."""
    return _stored(matrix.all_input_nodes[0]) if matrix.target is aten.t.default else matrix
