"""Graph networks. Each takes ``x`` [nodes, width] and the edges' ``source`` and ``target`` [edges].

Both add a self-loop to each node, and give ``y`` [nodes, width].
"""

import numpy as np
import onnx

from onnx_segops.models.builder import Builder


def _inputs(b: Builder, width: int) -> tuple[str, str, str, str]:
    x = b.input("x", np.float32, ["nodes", width])
    nodes = b.rows(x)
    loops = b.op("Range", b.constant(0), nodes, b.constant(1))
    source, target = (
        b.op("Concat", b.input(n, np.int64, ["edges"]), loops, axis=0) for n in ("source", "target")
    )
    return x, source, target, nodes


def gcn(*, width: int = 64, layers: int = 2, seed: int = 0) -> onnx.ModelProto:
    """A graph convolutional network, with symmetric normalisation by in-degree."""
    b = Builder("gcn", seed)
    x, source, target, nodes = _inputs(b, width)
    ones = b.op("Expand", b.constant(1, np.float32), b.op("Shape", target))
    scale = b.op("Reciprocal", b.op("Sqrt", b.op("ScatterReduce", ones, target, nodes, out="degree")))
    weights = b.op("Mul", b.op("Gather", scale, source), b.op("Gather", scale, target))
    for layer in range(layers):
        projected = b.op("MatMul", b.op("Relu", x) if layer else x, b.weight(f"weight_{layer}", width, width))
        x = b.op("GatherScatterReduce", projected, source, target, nodes, None, weights)
    return b.finish(b.op("Identity", x, out="y"))


def gat(*, heads: int = 8, head_width: int = 8, layers: int = 2, seed: int = 0) -> onnx.ModelProto:
    """A graph attention network, of width ``heads * head_width``."""
    b, width = Builder("gat", seed), heads * head_width
    x, source, target, nodes = _inputs(b, width)
    for layer in range(layers):
        projected = b.op("MatMul", b.op("Elu", x) if layer else x, b.weight(f"weight_{layer}", width, width))
        per_head = b.op("Reshape", projected, b.constant([-1, heads, head_width]))
        halves = []
        for side, ends in (("source", source), ("target", target)):
            vector = b.weight(f"attention_{side}_{layer}", heads, head_width, fan_in=head_width)
            halves.append(
                b.op("Gather", b.op("ReduceSum", b.op("Mul", per_head, vector), b.constant([2])), ends)
            )
        attention = b.op("ScatterSoftmax", b.op("LeakyRelu", b.op("Add", *halves), alpha=0.2), target, nodes)
        x = b.op("Flatten", b.op("GatherScatterReduce", per_head, source, target, nodes, None, attention))
    return b.finish(b.op("Identity", x, out="y"))
