import math

import onnx_ir as ir

from onnx_segops.passes.lowering import _clouds, _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.passes.lowering._loops import loop

_BLOCK_ELEMENTS = 1 << 21


def form(call: Call) -> list[ir.Value]:
    """Measures each query against its whole segment, a block of queries at a time."""
    op, k, radius = call.op, call.attrs["k"], call.attrs["radius"]
    # One more point, which stands in for those that a segment lacks.
    points = op.Pad(_clouds.by_axis(call, "points"), [0, 0, 0, 1])
    spare = _rows.rows(op, call.inputs["points"])
    clouds = _clouds.boundaries(call, "point_segments", "points")
    asking = _clouds.boundaries(call, "query_segments", "queries")
    segments, queries = _rows.segment_ids(op, asking), _clouds.by_axis(call, "queries")
    starts, lengths = _rows.starts(op, clouds), _rows.lengths(op, clouds)
    infinity, reach = _clouds.real(call), _clouds.real(call, math.inf if radius is None else radius)
    limit = op.Mul(reach, reach)
    per_query = op.Mul(_rows.largest(op, lengths, 1), _rows.rows(op, points))
    block = op.Max(op.Div(_BLOCK_ELEMENTS, per_query), 1)

    def search(step: ir.Value, *found: ir.Value) -> list[ir.Value]:
        begin = op.Mul(step, block)
        own = op.Slice(segments, begin, op.Add(begin, block))
        asked = op.Add(_rows.arange(op, op.Shape(own)), op.Add(begin, op.Gather(asking, 0)))
        asked, sizes = op.Unsqueeze(asked, [1]), op.Gather(lengths, own)
        width = _rows.largest(op, sizes, 1)
        columns = _rows.arange(op, width)
        rows = op.Add(op.Unsqueeze(op.Gather(starts, own), [1]), columns)
        near = op.Gather(points, op.Min(rows, spare), axis=1)
        squares = _clouds.squared_distances(op, near, op.Gather(queries, asked, axis=1))
        counts = op.And(op.Less(columns, op.Unsqueeze(sizes, [1])), op.Less(squares, limit))
        if call.attrs["skip_self"]:
            counts = op.And(counts, op.Not(op.Equal(rows, asked)))
        most = width if k is None else op.Min(width, max(min(k, 2**31 - 1), 1))
        least, order = op.several("TopK", 2, op.Where(counts, squares, infinity), most, largest=0)
        is_kept = op.Reshape(op.Less(least, _clouds.real(call, 0) if k == 0 else infinity), [-1])
        pairs = op.Expand(asked, op.Shape(order)), op.GatherElements(rows, order, axis=1)
        return [
            op.SequenceInsert(so_far, op.Compress(part, is_kept))
            for so_far, part in zip(found, pairs, strict=True)
        ]

    steps = op.Squeeze(op.Div(op.Add(op.Shape(segments), op.Sub(block, 1)), block))
    found = loop(op, steps, [op.SequenceConstruct(op.constant([])) for _ in range(2)], search)
    return [op.ConcatFromSequence(parts, axis=0) for parts in found]
