import onnx_ir as ir

from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.passes.lowering._loops import loop


def form(call: Call) -> ir.Value:
    op = call.op
    flat, values = (op.Reshape(call.wide(name), [-1]) for name in ("sorted", "values"))
    size, count = op.Squeeze(op.Shape(call.inputs["sorted"], start=-1)), op.Size(values)
    per_row = op.Max(op.Div(count, op.Max(op.Div(op.Size(flat), op.Max(size, 1)), 1)), 1)
    starts = op.Mul(op.Div(_rows.arange(op, count), per_row), size)
    is_nan = op.Not(op.Equal(values, values))

    def halve(_: ir.Value, positions: ir.Value, left: ir.Value) -> list[ir.Value]:
        step = op.Max(op.Div(left, 2), 1)
        probed = op.GatherElements(flat, op.Add(positions, op.Sub(step, 1)))
        if call.attrs["right"]:
            is_before = op.Or(op.LessOrEqual(probed, values), is_nan)
        else:
            is_before = op.Or(op.Less(probed, values), op.And(is_nan, op.Equal(probed, probed)))
        return [op.Add(positions, op.Mul(op.Cast(is_before, to=ir.DataType.INT64), step)), op.Sub(left, step)]

    # One step for each power of 2 that is below twice the size.
    is_needed = op.Less([0, *(1 << k for k in range(62))], size)
    steps = op.ReduceSum(op.Cast(is_needed, to=ir.DataType.INT64), keepdims=0)
    positions, _ = loop(op, steps, [starts, size], halve)
    return op.Reshape(op.Sub(positions, starts), op.Shape(call.inputs["values"]), allowzero=1)
