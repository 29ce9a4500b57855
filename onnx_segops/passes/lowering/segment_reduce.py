import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> list[ir.Value]:
    op, data = call.op, call.wide("data")
    bounds = _rows.offsets_into(call, data)
    count = op.Sub(op.Shape(bounds), 1)
    rows = op.Range(op.Gather(bounds, 0), op.Gather(bounds, -1), 1)
    return _reduce.with_arg(call, _rows.covered(op, data, bounds), _rows.segment_ids(op, bounds), count, rows)
