"""Cuts the segments into tiles of their mean length, which one batched MatMul multiplies.

There are at most about two tiles per segment, so the padding and the copies of the weights stay within twice
the inputs' size however unequal the lengths are.
"""

import onnx_ir as ir

from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op, data, weights = call.op, call.wide("data"), call.inputs["weights"]
    total = _rows.rows(op, data)
    bounds = _rows.offsets(call, total)
    height = op.Add(op.Div(total, op.Shape(bounds)), 1)
    tiles = op.Div(op.Add(_rows.lengths(op, bounds), op.Sub(height, 1)), height)
    first_tiles = op.CumSum(op.Concat([0], tiles, axis=0), 0)
    owners = _rows.segment_ids(op, first_tiles)

    earlier = op.Sub(_rows.arange(op, op.Shape(owners)), op.Gather(first_tiles, owners))
    starts = op.Add(op.Gather(bounds, owners), op.Mul(earlier, height))
    rows = op.Add(op.Unsqueeze(starts, [1]), _rows.arange(op, height))
    is_real = op.Less(rows, op.Unsqueeze(op.Gather(bounds, op.Add(owners, 1)), [1]))
    padded = op.Gather(data, op.Where(is_real, rows, 0))
    matrices = call.wide("weights", op.Gather(weights, owners))
    if call.attrs["transposed_weights"]:
        matrices = op.Transpose(matrices, perm=[0, 2, 1])
    products = op.MatMul(padded, matrices)
    if "bias" in call.inputs:
        products = op.Add(products, op.Unsqueeze(op.Gather(call.wide("bias"), owners), [1]))

    shape = op.Concat(op.Reshape(op.Size(rows), [1]), op.Shape(matrices, start=2), axis=0)
    real = op.Reshape(op.NonZero(op.Reshape(is_real, [-1])), [-1])
    inside = op.Gather(op.Reshape(products, shape, allowzero=1), real)
    before, after = (
        op.Expand(op.CastLike(0, data), _rows.with_rows(op, count, inside))
        for count in (op.Gather(bounds, [0]), op.Sub(total, op.Gather(bounds, [-1])))
    )
    return call.narrow(op.Concat(before, inside, after, axis=0), "data")
