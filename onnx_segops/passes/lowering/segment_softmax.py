import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op, data = call.op, call.wide("data")
    total = _rows.rows(op, data)
    bounds = _rows.offsets_into(call, data)
    inside = _reduce.softmax(
        op, _rows.covered(op, data, bounds), _rows.segment_ids(op, bounds), op.Shape(bounds)
    )
    before, after = (
        op.Expand(op.CastLike(0, data), _rows.with_rows(op, count, data))
        for count in (op.Gather(bounds, [0]), op.Sub(total, op.Gather(bounds, [-1])))
    )
    return call.narrow(op.Concat(before, inside, after, axis=0), "data")
