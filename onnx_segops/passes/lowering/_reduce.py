"""The one reduction behind the reducing forms, and the softmax built on it."""

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.schemas.reductions import empty_value
from onnx_segops.schemas.types import INDEX

_SCATTERS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}


def reduce(call: Call, data: ir.Value, index: ir.Value, count: ir.Value, like: str) -> ir.Value:
    """Reduces wide rows as the call's attributes and inputs say, to the type of ``like``."""
    op, reduction = call.op, call.attrs.get("reduction", "sum")
    initial, empty = call.wide_or_none("initial"), call.wide_or_none("empty_value")
    included = initial is not None and call.attrs["include_initial"]
    sizes = _rows.counts(op, index, count)
    if included:
        sizes = op.Add(sizes, 1)
    has_nans = call.facts[like].element_type not in INDEX
    result = plain(op, data, index, count, reduction, initial if included else None, has_nans)
    if reduction == "mean":
        result = op.Div(result, _rows.from_the_left(op, op.CastLike(op.Max(sizes, 1), data), data))
    fallback = empty if initial is None else initial
    if fallback is not None and not included:
        result = op.Where(_rows.from_the_left(op, op.Equal(sizes, 0), data), fallback, result)
    return call.narrow(result, like)


def plain(
    op: Builder,
    data: ir.Value,
    index: ir.Value,
    count: ir.Value,
    reduction: str,
    start: ir.Value | None = None,
    has_nans: bool = True,
) -> ir.Value:
    """A mean is not yet divided."""
    if start is None and reduction in ("max", "min"):
        start = _a_row_of_each(op, data, index, count)
    elif start is None:
        start = _filled(op, empty_value(reduction), data, count)
    result = _scatter(op, start, index, data, _SCATTERS[reduction])
    if reduction in ("max", "min") and has_nans:
        # onnxruntime's max and min lose a NaN or keep it, depending on where it stands. A sum keeps it.
        nans = _scatter(op, _only_nans(op, start), index, _only_nans(op, data), "add")
        result = op.Where(op.Equal(nans, nans), result, nans)
    return result


def with_arg(call: Call, data: ir.Value, index: ir.Value, count: ir.Value, rows: ir.Value) -> list[ir.Value]:
    """The reduction of wide rows, and ``arg``. ``rows`` has their numbers in the call's data."""
    op, result = call.op, reduce(call, data, index, count, "data")
    none = _rows.rows(op, call.inputs["data"])
    holds = op.Or(op.Equal(data, op.Gather(call.wide("data", result), index)), op.Not(op.Equal(data, data)))
    candidates = op.Where(holds, _rows.from_the_left(op, rows, data), none)
    return [result, _scatter(op, op.Expand(op.Squeeze(none), op.Shape(result)), index, candidates, "min")]


def scatter(call: Call, data: ir.Value) -> list[ir.Value]:
    """Reduces wide rows by the call's index. Gives ``arg`` too."""
    op, index = call.op, call.index("index")
    count, kept = segment_count(call, index), _rows.arange(op, _rows.rows(op, data))
    if call.attrs["drop_negative"]:
        kept = op.Reshape(op.NonZero(op.GreaterOrEqual(index, 0)), [-1])
        data, index = op.Gather(data, kept), op.Gather(index, kept)
    return with_arg(call, data, index, count, kept)


def softmax(op: Builder, data: ir.Value, index: ir.Value, count: ir.Value) -> ir.Value:
    peaks = _scatter(op, _a_row_of_each(op, data, index, count), index, data, "max")
    powers = op.Exp(op.Sub(data, op.Gather(peaks, index)))
    sums = _scatter(op, _filled(op, 0, data, count), index, powers, "add")
    return op.Div(powers, op.Gather(sums, index))


def segment_count(call: Call, index: ir.Value) -> ir.Value:
    """N as a [1] tensor, from ``initial``, else ``num_segments``, else the index."""
    op = call.op
    if "initial" in call.inputs:
        return _rows.rows(op, call.inputs["initial"])
    inferred = op.Add(_rows.largest(op, index, -1), 1)
    given = call.inputs.get("num_segments")
    return inferred if given is None else op.Where(op.Less(given, 0), inferred, given)


def wrapped(op: Builder, index: ir.Value, count: ir.Value) -> ir.Value:
    return op.Where(op.Less(index, 0), op.Add(index, count), index)


def _scatter(
    op: Builder, start: ir.Value | None, index: ir.Value, data: ir.Value, reduction: str
) -> ir.Value:
    # Not Expand: onnxruntime's optimizer drops one that takes an axis from 1 to 0.
    spread = op.Tile(_rows.from_the_left(op, index, data), _rows.with_rows(op, [1], data))
    return op.ScatterElements(start, spread, data, reduction=reduction)


def _filled(op: Builder, number: int, data: ir.Value, count: ir.Value) -> ir.Value:
    return op.Expand(op.CastLike(number, data), _rows.with_rows(op, count, data))


def _a_row_of_each(op: Builder, data: ir.Value, index: ir.Value, count: ir.Value) -> ir.Value:
    """Any one row of each segment, or zeros for an empty one: a start for max and min in every type."""
    total = _rows.rows(op, data)
    chosen = op.ScatterElements(op.Expand(total, count), index, _rows.arange(op, total), reduction="min")
    return op.Gather(_rows.with_spare_row(op, data, op.CastLike(0, data)), chosen)


def _only_nans(op: Builder, data: ir.Value | None) -> ir.Value:
    return op.Where(op.Equal(data, data), op.CastLike(0, data), data)
