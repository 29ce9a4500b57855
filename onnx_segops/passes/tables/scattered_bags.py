"""TensorFlow's lookups on quantized rows.

They name each entry's bag, and so are GatherScatterReduce nodes. Grouping the entries makes bags of them.
"""

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, kind, operands
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.analysis.sizes import product
from onnx_segops.passes.patterns.scatters import inputs_by_name, reduction_of
from onnx_segops.passes.tables.bags import narrowed
from onnx_segops.schemas.reductions import empty_value


def is_lookup(node: ir.Node, facts: Facts) -> bool:
    """Whether it has at most one weight per entry, and takes nothing but the table's rows into a bag."""
    if kind(node) != "GatherScatterReduce":
        return False
    given = inputs_by_name(node)
    shape = (1,) if given["weights"] is None else facts[given["weights"]].shape
    includes = given["initial"] is not None and attribute(node, "include_initial", 1)
    return shape is not None and product(shape[1:]) == 1 and not includes


def is_default_row(node: ir.Node, facts: Facts) -> bool:
    """A safe lookup gathers one fixed row for its empty bags."""
    if kind(node) != "Gather" or attribute(node, "axis"):
        return False
    row = facts[operands(node)[1]]
    return row.rank == 0 and isinstance(row.scalar, int)


def write_lookup(op: Builder, facts: Facts, node: ir.Node, rows: ir.Value, bits: int) -> None:
    given, table = inputs_by_name(node), facts[operands(node)[0]]
    count, initial, weights, empty = (given[n] for n in ("num_segments", "initial", "weights", "empty_value"))
    count = count if initial is None else op.Gather(op.Shape(initial), 0)
    flags = {name: attribute(node, name) for name in ("wrap_negative", "drop_negative")}
    offsets, order, ids = op.several(
        "GroupEdges", 3, given["index"], count, given["source"], table.rows, **flags
    )

    def floats(value: ir.Value) -> ir.Value:
        vector = op.Reshape(value, [-1])
        return vector if table.element_type == TensorProto.FLOAT else op.Cast(vector, to=TensorProto.FLOAT)

    own = [] if weights is None else [op.Gather(floats(weights), order)]
    options = {"reduction": reduction_of(node), "encoding": "offsets", "bits": [bits], "weighted": [len(own)]}
    # As in ``bags.write``, the empty value is always given.
    empties = np.full(1, empty_value(reduction_of(node)), np.float32) if empty is None else floats(empty)
    bags = op.EmbeddingBags(None, None, None, empties, rows, ids, offsets, *own, **options)
    op.nodes[-1].name = node.name
    bags = narrowed(op, bags, table.element_type)
    if initial is not None:
        is_empty = op.Equal(op.Slice(offsets, [0], [-1]), op.Slice(offsets, [1], [TO_THE_END]))
        op.Where(op.Reshape(is_empty, [-1, 1]), initial, bags)


def write_default_row(op: Builder, facts: Facts, node: ir.Node, rows: ir.Value, bits: int) -> None:
    table, row = operands(node)
    ids, zero = op.Reshape(row, [1, 1]), np.zeros(1, np.float32)
    bag = op.EmbeddingBags(None, None, None, zero, rows, ids, bits=[bits], segmented=[0], wrap_negative=1)
    narrowed(op, op.Reshape(bag, [-1]), facts[table].element_type)
