"""Graph networks. Each takes ``x`` [nodes, width] and the edges' ``source`` and ``target`` [edges].

Both add a self-loop to each node, and give ``y`` [nodes, width].
"""

import numpy as np
import onnx
import onnx_ir as ir

from onnx_segops.models.builder import ModelBuilder


def _inputs(b: ModelBuilder, width: int) -> tuple[ir.Value, ...]:
    x = b.input("x", np.float32, ["nodes", width])
    nodes = b.Gather(b.Shape(x), 0)
    loops = b.Range(0, nodes, 1)
    source, target = (b.Concat(b.input(n, np.int64, ["edges"]), loops, axis=0) for n in ("source", "target"))
    return x, source, target, nodes


def gcn(*, width: int = 64, layers: int = 2, seed: int = 0) -> onnx.ModelProto:
    """A graph convolutional network, with symmetric normalisation by in-degree."""
    b = ModelBuilder("gcn", seed)
    x, source, target, nodes = _inputs(b, width)
    ones = b.Expand(np.float32(1), b.Shape(target))
    scale = b.Reciprocal(b.Sqrt(b.ScatterReduce(ones, target, nodes, out="degree")))
    weights = b.Mul(b.Gather(scale, source), b.Gather(scale, target))
    for layer in range(layers):
        projected = b.MatMul(b.Relu(x) if layer else x, b.weight(f"weight_{layer}", width, width))
        x = b.GatherScatterReduce(projected, source, target, nodes, None, weights)
    return b.finish(b.Identity(x, out="y"))


def gat(*, heads: int = 8, head_width: int = 8, layers: int = 2, seed: int = 0) -> onnx.ModelProto:
    """A graph attention network, of width ``heads * head_width``."""
    b, width = ModelBuilder("gat", seed), heads * head_width
    x, source, target, nodes = _inputs(b, width)
    for layer in range(layers):
        projected = b.MatMul(b.Elu(x) if layer else x, b.weight(f"weight_{layer}", width, width))
        per_head = b.Reshape(projected, [-1, heads, head_width])
        halves = []
        for side, ends in (("source", source), ("target", target)):
            vector = b.weight(f"attention_{side}_{layer}", heads, head_width, fan_in=head_width)
            halves.append(b.Gather(b.ReduceSum(b.Mul(per_head, vector), [2]), ends))
        attention = b.ScatterSoftmax(b.LeakyRelu(b.Add(*halves), alpha=0.2), target, nodes)
        x = b.Flatten(b.GatherScatterReduce(per_head, source, target, nodes, None, attention))
    return b.finish(b.Identity(x, out="y"))
