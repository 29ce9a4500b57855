import onnx_ir as ir

from onnx_segops.passes.lowering import _clouds, _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.passes.lowering._loops import loop

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64


def form(call: Call) -> ir.Value:
    """One step for each point of the samples, which measures that point's segment."""
    op, points = call.op, _clouds.by_axis(call, "points")
    bounds = _clouds.boundaries(call, "segments", "points")
    lengths = _rows.lengths(op, bounds)
    if "counts" in call.inputs:
        wanted = call.index("counts")
    else:
        share = op.Mul(op.Cast(lengths, to=FLOAT), op.constant(call.attrs["ratio"], FLOAT))
        wanted = op.Cast(op.Ceil(share), to=INT64)
    places = op.CumSum(op.Concat([0], op.Where(op.Less(wanted, lengths), wanted, lengths), axis=0), 0)
    segments = _rows.segment_ids(op, places)
    zero = _clouds.real(call, 0)
    is_finite = op.Equal(_clouds.squared_distances(op, points, points), zero)
    at_first = op.Where(is_finite, _clouds.real(call), zero)

    def choose(step: ir.Value, nearest: ir.Value) -> list[ir.Value]:
        segment = op.Unsqueeze(op.Gather(segments, step), [0])
        begin, end = op.Gather(bounds, segment), op.Gather(bounds, op.Add(segment, 1))
        is_first = op.Equal(op.Gather(places, segment), step)
        # One of these is empty: a segment's first step starts afresh.
        kept = op.Slice(nearest, [0], op.Where(is_first, 0, op.Shape(nearest)))
        nearest = op.Concat(kept, op.Slice(at_first, begin, op.Where(is_first, end, begin)), axis=0)
        chosen = op.Add(begin, op.Where(is_first, 0, op.ArgMax(nearest)))
        cloud = op.Slice(points, begin, end, [1])
        squares = _clouds.squared_distances(op, cloud, op.Gather(points, chosen, axis=1))
        return [op.Where(op.Less(squares, nearest), squares, nearest), chosen]

    return op.Reshape(loop(op, op.Size(segments), [at_first], choose)[1], [-1])
