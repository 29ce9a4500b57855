"""torch's operators on runs of rows."""

import math
from typing import Any

import onnx_ir as ir

from onnx_segops.torch.translations.nodes import (
    INT64,
    Value,
    arithmetic_type,
    cast,
    constant,
    merge_axes,
    op,
    reshape,
    segop,
    size,
    sizes,
    vector,
)
from onnx_segops.torch.translations.rows import REDUCTIONS

_BAG_MODES = ("sum", "mean", "max")
_EMPTY_SEGMENT = {"mean": math.nan, "max": -math.inf, "min": math.inf}
_WITH_INITIAL = {"sum": "Add", "mean": "Add", "max": "Max", "min": "Min", "prod": "Mul"}


def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Value, ...]:
    indices, weights = (
        v if v is None else merge_axes(v, len(v.shape)) for v in (indices, per_sample_weights)
    )
    encoding = "offsets" if include_last_offset else "starts"
    attrs = {"reduction": _BAG_MODES[mode], "encoding": encoding, "padding_idx": padding_idx}
    # The other three results are scratch for torch's backward pass, and differ between its own kernels.
    # Nothing produces them here, so a graph that reads one is refused.
    return segop("EmbeddingBag", weight, indices, offsets, weights, **attrs), *(ir.Value() for _ in range(3))


def internal_embedding_bag(*args: Any, padding_idx: int = -1, **kwargs: Any) -> tuple[Value, ...]:
    """Here a negative ``padding_idx`` means none."""
    padding_idx = args[8] if len(args) > 8 else padding_idx
    kwargs["padding_idx"] = None if padding_idx < 0 else padding_idx
    return embedding_bag(*args[:8], **kwargs)


def segment_reduce(
    data: Value,
    reduce: str,
    *,
    lengths: Value | None = None,
    indices: Value | None = None,
    offsets: Value | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Value:
    reduction, axis, dtype = REDUCTIONS[reduce], axis % len(data.shape), data.dtype
    segments: Value = lengths if offsets is None else offsets
    encoding, last = ("lengths" if offsets is None else "offsets"), [axis]
    if encoding == "lengths" and unsafe:  # The lengths may then leave rows over.
        segments = op.CumSum(op.Pad(cast(segments, segments.dtype, INT64), [1, 0], None, last), axis)
        encoding = "offsets"
    if not axis:
        return _reduce_runs(data, segments, encoding, reduction, initial, dtype, len(data.shape))

    # Each position on the leading axes has its own segments. They are laid end to end.
    flat, outer = merge_axes(data, axis + 1), sizes(data, 0, axis)
    runs = merge_axes(segments, axis + 1)
    if encoding == "offsets":  # From a row's last offset to the next row's first runs a segment to drop.
        rows = reshape(op.Range(0, op.ReduceProd(outer, keepdims=0), 1), outer, 1)
        runs = merge_axes(op.Add(op.Cast(segments, to=INT64), op.Mul(rows, size(data, axis))), axis + 1)
        runs = vector(runs, size(flat, 0))
    result = _reduce_runs(flat, runs, encoding, reduction, initial, dtype, len(data.shape) - axis)
    result = reshape(result, op.Shape(segments), sizes(data, axis + 1))
    return op.Slice(result, [0], [-1], last) if encoding == "offsets" else result


def _reduce_runs(
    data: Value, segments: Value, encoding: str, reduction: str, initial: Any, dtype: ir.DataType, rank: int
) -> Value:
    """torch starts every segment from ``initial``. A mean then does not count it."""
    is_neutral = not isinstance(initial, ir.Value) and initial == 0 and reduction in ("sum", "mean")
    if initial is None or is_neutral:
        empty = None if is_neutral or reduction not in _EMPTY_SEGMENT else _EMPTY_SEGMENT[reduction]
        fill = None if empty is None else constant(empty, dtype)
        return segop("SegmentReduce", data, segments, fill, reduction=reduction, encoding=encoding)
    wide, inner = arithmetic_type(dtype), "sum" if reduction == "mean" else reduction
    result = _reduce_runs(cast(data, dtype, wide), segments, encoding, inner, None, wide, rank)
    result = getattr(op, _WITH_INITIAL[reduction])(result, constant(initial, wide))
    if reduction == "mean":
        ones = op.Expand(constant(1, INT64), vector(sizes(data, 0, 1), *[1] * (rank - 1)))
        counts = segop("SegmentReduce", ones, segments, constant(1, INT64), encoding=encoding)
        result = op.Div(result, op.Cast(counts, to=wide))
    return cast(result, wide, dtype)


def repeat_interleave(repeats: Value, *, output_size: Any = None) -> Value:
    """torch expresses every repeat by a tensor as this and an ``index_select``."""
    return cast(segop("SegmentIds", repeats), INT64, repeats.dtype)


def repeat_evenly(self: Value, repeats: Any, dim: int | None = None, *, output_size: Any = None) -> Value:
    flat, axis = (op.Reshape(self, [-1]), 0) if dim is None else (self, dim % len(self.shape))
    if isinstance(repeats, int) and repeats == 0:  # onnxscript's optimizer breaks a Reshape to a known 0.
        return op.Slice(flat, [0], [0], [axis])
    before, after = sizes(flat, 0, axis), sizes(flat, axis + 1)
    copies = op.Expand(op.Unsqueeze(flat, [axis + 1]), vector(before, 1, repeats, after))
    return reshape(copies, before, op.Mul(size(flat, axis), repeats), after)
