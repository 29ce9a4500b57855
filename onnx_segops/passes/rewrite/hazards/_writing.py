"""What several repairs write."""

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.nodes import attribute
from onnx_segops.passes.rewrite.rule import require
from onnx_segops.passes.rewrite.site import Site
from onnx_segops.schemas.types import DTYPES, HALF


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
