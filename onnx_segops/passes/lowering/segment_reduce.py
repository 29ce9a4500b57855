import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op, data = call.op, call.wide("data")
    bounds = _rows.offsets_into(call, data)
    count = op.Sub(op.Shape(bounds), 1)
    return _reduce.reduce(call, _rows.covered(op, data, bounds), _rows.segment_ids(op, bounds), count, "data")
