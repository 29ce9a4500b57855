"""Adaptive max pooling, in standard operators."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_segops.torch.translations.nodes import INT64, Value, arithmetic_type, cast, constant, op, size


def adaptive_max(x: Value, output_size: Sequence[Any]) -> tuple[Value, Value]:
    """Pools one axis at a time, the last first, so that of equal maxima the first in memory wins."""
    rank, wide = len(x.shape), arithmetic_type(x.dtype)
    values, indices, stride = cast(x, x.dtype, wide), None, constant(1, INT64)
    for axis, count in reversed(list(enumerate(output_size, rank - len(output_size)))):
        length = size(x, axis)
        starts, windows = _windows(length, constant(count, INT64))
        is_global = isinstance(count, int) and count == 1
        values = op.Unsqueeze(values, [axis]) if is_global else op.Gather(values, windows, axis=axis)
        # ReduceMax may skip a NaN. A sum of magnitudes is NaN only if one of them is.
        total = op.ReduceL1(values, [axis + 1], keepdims=0)
        has_nan = op.IsNaN(total)
        last_nan = op.Cast(op.IsNaN(values), to=ir.DataType.INT32)
        offsets = op.Where(
            has_nan,
            op.ArgMax(last_nan, axis=axis + 1, keepdims=0, select_last_index=1),
            op.ArgMax(values, axis=axis + 1, keepdims=0),
        )
        values = op.Where(has_nan, total, op.ReduceMax(values, [axis + 1], keepdims=0))
        starts = op.Reshape(starts, [-1] + [1] * (rank - 1 - axis))
        positions = op.Min(op.Add(starts, offsets), _last(windows, rank - 1 - axis))
        found = op.Mul(positions, stride)
        indices = (
            found if indices is None else op.Add(found, op.GatherElements(indices, positions, axis=axis))
        )
        stride = op.Mul(stride, length)
    return cast(values, wide, x.dtype), indices


def _windows(length: Value, count: Value) -> tuple[Value, Value]:
    """Where each window starts, and its positions in a row. A short window repeats its last."""
    zero, one = constant(0, INT64), constant(1, INT64)
    scaled = op.Mul(op.Range(zero, count, one), length)
    divisor = op.Max(count, one)
    starts, lasts = op.Div(scaled, divisor), op.Div(op.Add(scaled, op.Sub(length, one)), divisor)
    widest = op.Add(op.ReduceMax(op.Sub(lasts, starts), keepdims=0), one)
    positions = op.Add(op.Unsqueeze(starts, [1]), op.Range(zero, widest, one))
    return starts, op.Min(positions, op.Unsqueeze(lasts, [1]))


def _last(windows: Value, trailing: int) -> Value:
    return op.Reshape(op.Gather(windows, -1, axis=1), [-1] + [1] * trailing)
