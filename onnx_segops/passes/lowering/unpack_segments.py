import onnx_ir as ir

from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op, packed = call.op, call.inputs["packed"]
    steps = _rows.arange(op, op.Shape(packed, start=1, end=2))
    mask = op.Less(steps, op.Unsqueeze(_rows.lengths(op, _rows.offsets(call)), [1]))
    shape = op.Concat(op.Reshape(op.Size(mask), [1]), op.Shape(packed, start=2), axis=0)
    present = op.Reshape(op.NonZero(op.Reshape(mask, [-1])), [-1])
    return op.Gather(op.Reshape(packed, shape, allowzero=1), present)
