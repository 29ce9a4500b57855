"""Shortens what is left of ``edges[:, mask]`` and ``weights[mask]`` where a program does not take them in.

Exporters write each as NonZero and a gather between transposes, which is several times slower than Compress.
"""

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import kind
from onnx_segops.passes.fusion.edges import picked
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.editing import Names, substitute


def compress(model: ir.Model, facts: Facts) -> None:
    graphs = [graph for graph in model.graphs() if {"NonZero", "GroupEdges"} <= set(map(kind, graph))]
    if not graphs:
        return
    facts.update()
    names, edits = Names(model), list[tuple[ir.Node, Builder]]()
    for node in (node for graph in graphs for node in graph):
        if kind(node) in ("Gather", "GatherND", "Transpose"):
            op = Builder(lambda op_type: names(f"masked/{op_type}"))
            edits += [(node, op)] if _write(op, facts, node.outputs[0]) else []
    for node, op in edits:
        node.prepend(op.nodes)
        substitute(node.outputs[0], op.nodes[-1].outputs[0], names)
    tidying.remove_unneeded(model, facts)


def _write(op: Builder, facts: Facts, value: ir.Value) -> ir.Value | None:
    if (rank := facts[value].rank) not in (1, 2) or (found := picked(facts, value, rank - 1)) is None:
        return None
    whole, mask = found
    if facts[mask].element_type != ir.DataType.BOOL:
        return None
    length = (facts[whole].shape or ())[-1]
    if length != facts[mask].rows:
        if not facts.declared.are_named_alike(length, facts[mask].rows):
            return None
        # Compress would let a mask of another length pass.
        mask = op.Reshape(mask, op.Gather(op.Shape(whole), [-1]), allowzero=1)
    return op.Compress(whole, mask, axis=rank - 1)
