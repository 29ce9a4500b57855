"""Sorts. TopK keeps equal values in their order, so it serves the stable ones too."""

import math
from typing import Any

import onnx_ir as ir
import torch

from onnx_segops.torch.registry import translates
from onnx_segops.torch.translations.nodes import INT64, Value, arithmetic_type, cast, constant, op, sizes

aten = torch.ops.aten


@translates(aten.sort.default, aten.sort.stable)
def _sort(x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None) -> tuple[Value, Value]:
    if not len(x.shape):
        return op.Identity(x), constant(0, INT64)
    axis, wide = dim % len(x.shape), arithmetic_type(x.dtype)
    keys, count = cast(x, x.dtype, wide), sizes(x, axis, axis + 1)

    def order_of(values: Value) -> Value:
        return op.TopK(values, count, axis=axis, largest=descending)[1]

    if not wide.is_floating_point():
        order = order_of(keys)
    else:  # NaN is above everything, and TopK gives it no place.
        is_nan = op.IsNaN(keys)
        order = order_of(op.Where(is_nan, constant(math.inf, wide), keys))
        order = _nan_to_the_end(order, op.GatherElements(is_nan, order, axis=axis), axis, descending)
    return op.GatherElements(x, order, axis=axis), order


def _nan_to_the_end(order: Value, is_nan: Value, axis: int, descending: bool) -> Value:
    """A stable partition, which parts NaN from infinity."""
    is_first = is_nan if descending else op.Not(is_nan)
    firsts, lasts = (op.Cast(mask, to=ir.DataType.INT64) for mask in (is_first, op.Not(is_first)))
    behind = op.Add(op.CumSum(lasts, axis, exclusive=1), op.ReduceSum(firsts, [axis]))
    positions = op.Where(is_first, op.CumSum(firsts, axis, exclusive=1), behind)
    return op.ScatterElements(order, positions, order, axis=axis)


@translates(aten.argsort.default, aten.argsort.stable)
def _argsort(x: Value, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Value:
    return _sort(x, dim, descending)[1]
