"""Points and their distances."""

import math

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call


def by_axis(call: Call, name: str) -> ir.Value:
    """The coordinates as [1 + D, rows]. The first axis is zeros, so that there always is one."""
    return call.op.Pad(call.op.Transpose(call.wide(name), perm=[1, 0]), [1, 0, 0, 0])


def boundaries(call: Call, segments: str, points: str) -> ir.Value:
    total = _rows.rows(call.op, call.inputs[points])
    return (
        _rows.offsets(call, total, segments)
        if segments in call.inputs
        else call.op.Concat([0], total, axis=0)
    )


def squared_distances(op: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Over axis 0. CumSum adds in the kernels' order, which ReduceSum need not."""
    differences = op.Sub(a, b)
    return op.Gather(op.CumSum(op.Mul(differences, differences), 0), -1)


def real(call: Call, value: float = math.inf) -> ir.Value:
    """A 0-D constant in the type that distances have."""
    return call.op.CastLike(call.op.constant(value, ir.DataType.FLOAT), call.wide("points"))
