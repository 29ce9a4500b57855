"""Shapes and segments, for tensors of unknown rank."""

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.lowering._call import Call
from onnx_segops.schemas.types import INT64_MAX


def rows(op: Builder, tensor: ir.Value) -> ir.Value:
    """The number of rows, as a [1] tensor."""
    return op.Shape(tensor, end=1)


def with_rows(op: Builder, count: ir.Value | list[int], like: ir.Value) -> ir.Value:
    """The shape of ``like`` with another number of rows."""
    return op.Concat(count, op.Shape(like, start=1), axis=0)


def arange(op: Builder, count: ir.Value) -> ir.Value:
    return op.Range(0, op.Squeeze(count), 1)


def from_the_left(op: Builder, tensor: ir.Value, like: ir.Value) -> ir.Value:
    """The tensor with axes of 1 appended, up to the rank of ``like``."""
    shape = op.Shape(tensor)
    ones = op.Expand(1, op.Sub(op.Shape(op.Shape(like)), op.Shape(shape)))
    return op.Reshape(tensor, op.Concat(shape, ones, axis=0), allowzero=1)


def with_spare_row(op: Builder, tensor: ir.Value, number: ir.Value) -> ir.Value:
    """The tensor and then one row of a 0-D number. Gather, unlike Expand, takes every type."""
    zeros = op.Expand(0, with_rows(op, [1], tensor))
    return op.Concat(tensor, op.Gather(op.Reshape(number, [1]), zeros), axis=0)


def offsets(call: Call, total: ir.Value | None = None, name: str = "segments") -> ir.Value:
    """The N+1 boundaries of the segments of ``total`` rows."""
    op, segments, encoding = call.op, call.index(name), call.attrs["encoding"]
    if encoding == "lengths":
        return op.CumSum(op.Concat([0], segments, axis=0), 0)
    return segments if encoding == "offsets" else op.Concat(segments, total, axis=0)


def offsets_into(call: Call, data: ir.Value) -> ir.Value:
    """The boundaries in the data, or zeros if it is empty: rows of no width may be too many to list."""
    return call.op.Mul(offsets(call, rows(call.op, data)), call.op.Min(call.op.Size(data), 1))


def starts(op: Builder, bounds: ir.Value) -> ir.Value:
    return op.Slice(bounds, [0], [-1])


def lengths(op: Builder, bounds: ir.Value) -> ir.Value:
    return op.Sub(op.Slice(bounds, [1], [INT64_MAX]), starts(op, bounds))


def covered(op: Builder, tensor: ir.Value, bounds: ir.Value) -> ir.Value:
    """The rows that lie in a segment."""
    return op.Slice(tensor, op.Gather(bounds, [0]), op.Gather(bounds, [-1]))


def segment_ids(op: Builder, bounds: ir.Value) -> ir.Value:
    """The segment of each covered row: the number of segments that end at or before it."""
    ends = op.Sub(op.Slice(bounds, [1], [INT64_MAX]), op.Gather(bounds, [0]))
    total = op.Sub(op.Gather(bounds, [-1]), op.Gather(bounds, [0]))
    return op.Slice(op.CumSum(counts(op, ends, op.Add(total, 1)), 0), [0], [-1])


def counts(op: Builder, index: ir.Value, count: ir.Value) -> ir.Value:
    """How often the index names each of ``count`` segments."""
    return op.ScatterElements(op.Expand(0, count), index, op.Expand(1, op.Shape(index)), reduction="add")


def largest(op: Builder, values: ir.Value, least: int) -> ir.Value:
    """The maximum as a [1] tensor, or ``least`` if that is more."""
    return op.ReduceMax(op.Concat([least], values, axis=0))
