import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> list[ir.Value]:
    op, index = call.op, call.index("index")
    source = call.index("source") if "source" in call.inputs else None
    if call.attrs["remove_loops"]:
        kept = op.Not(op.Equal(index, source))
        index, source = op.Compress(index, kept), op.Compress(source, kept)
    count = op.Reshape(_reduce.segment_count(call, index), [1])
    index = op.Max(index, -1) if call.attrs["drop_negative"] else _reduce.wrapped(op, index, count)
    if source is not None:
        source = _reduce.wrapped(op, source, op.Unsqueeze(call.inputs["num_sources"], [-1]))
    if call.attrs["add_loops"]:
        loops = _rows.arange(op, count)
        index, source = op.Concat(index, loops, axis=0), source and op.Concat(source, loops, axis=0)
    offsets = op.CumSum(_rows.counts(op, op.Add(index, 1), op.Add(count, 1)), 0)
    # TopK keeps equal values in order.
    _, order = op.several("TopK", 2, index, op.Shape(index), largest=0)
    sources = (
        op.Slice(op.Unsqueeze(order, [0]), [0], [0]) if source is None else op.Gather(source, order, axis=-1)
    )
    return [offsets, *(op.Cast(result, to=TensorProto.INT32) for result in (order, sources))]
