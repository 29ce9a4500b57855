"""What several repairs write."""

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.nodes import attribute, operands
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.rewrite.rule import require
from onnx_segops.passes.rewrite.site import Site
from onnx_segops.schemas.types import DTYPES, HALF, NUMBER


def filled(site: Site, number: float, element_type: int, shape: ir.Value) -> ir.Value:
    require(element_type in DTYPES, "the type of its data is not known")
    return site.op.Expand(site.op.constant(number, element_type), shape)


def scatter_like(site: Site, node: ir.Node, reduction: str, *inputs: ir.Value) -> ir.Value:
    """A standard scatter of the node's kind, along the node's axis."""
    if node.op_type == "ScatterND":
        return site.op.ScatterND(*inputs, reduction=reduction)
    return site.op.ScatterElements(*inputs, axis=attribute(node, "axis", 0), reduction=reduction)


def sum_type(element_type: int) -> int:
    """Not every onnxruntime adds half types in a scatter, and they cannot count far."""
    return TensorProto.FLOAT if element_type in HALF else element_type


def converted(site: Site, value: ir.Value, source: int, target: int) -> ir.Value:
    return value if source == target else site.op.Cast(value, to=target)


def summed(site: Site, node: ir.Node, start: ir.Value, index: ir.Value, updates: ir.Value) -> ir.Value:
    """What a standard scatter that overwrites would give if it added."""
    own = site.facts[operands(node)[0]].element_type
    if own in NUMBER and scatters.why_not_rows(site.facts, node) is None:  # Will be rewritten.
        return scatter_like(site, node, "add", start, index, updates)
    start, updates = (converted(site, value, own, sum_type(own)) for value in (start, updates))
    return converted(site, _sum(site, node, start, index, updates), sum_type(own), own)


def _sum(site: Site, node: ir.Node, start: ir.Value, index: ir.Value, updates: ir.Value) -> ir.Value:
    """A reducing ScatterND would race, so the places that it picks become the rows of a matrix."""
    if node.op_type != "ScatterND":
        return scatter_like(site, node, "add", start, index, updates)
    op, shape = site.op, site.op.Shape(start)
    depth = op.Shape(index, start=-1)
    picked = op.Slice(shape, [0], depth)
    count, width = op.ReduceProd(picked), op.ReduceProd(op.Slice(shape, depth, op.Shape(shape)))
    numbers = op.Reshape(op.Range(0, op.Squeeze(count), 1), picked, allowzero=1)
    rows = op.Reshape(op.GatherND(numbers, index), [-1, 1])
    each = op.Concat(op.Shape(rows, end=1), width, axis=0)
    matrix = op.Reshape(start, op.Concat(count, width, axis=0), allowzero=1)
    total = op.ScatterElements(
        matrix, op.Expand(rows, each), op.Reshape(updates, each, allowzero=1), reduction="add"
    )
    return op.Reshape(total, shape, allowzero=1)
