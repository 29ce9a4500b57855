from collections.abc import Callable

import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    return reduce_bags(call, lambda rows: call.wide("table", rows))


def reduce_bags(call: Call, widen: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """``widen`` gives the rows that were looked up in the type that they accumulate in."""
    op, table, indices = call.op, call.inputs["table"], call.index("indices")
    entries = op.Reshape(indices, [-1])
    if "segments" in call.inputs:
        bounds = _rows.offsets(call, op.Shape(entries))
    else:
        bounds = op.Mul(_rows.arange(op, op.Add(_rows.rows(op, indices), 1)), op.Shape(indices, start=1))
    # The entries that count, by position, and the bag of each.
    kept = op.Range(op.Gather(bounds, 0), op.Gather(bounds, -1), 1)
    bags = _rows.segment_ids(op, bounds)
    if call.attrs["padding_idx"] is not None:
        picked, padding = (
            _reduce.wrapped(op, index, _rows.rows(op, table))
            for index in (op.Gather(entries, kept), op.constant(call.attrs["padding_idx"]))
        )
        counts = op.Not(op.Equal(picked, padding))
        kept, bags = op.Compress(kept, counts), op.Compress(bags, counts)
    # Widened after the lookup: the table may be far larger than the rows that are read.
    data = widen(op.Gather(table, op.Gather(entries, kept)))
    if "weights" in call.inputs:
        weights = op.Gather(op.Reshape(call.wide("weights"), [-1]), kept)
        data = op.Mul(data, _rows.from_the_left(op, weights, data))
    return _reduce.reduce(call, data, bags, op.Sub(op.Shape(bounds), 1), "table")
