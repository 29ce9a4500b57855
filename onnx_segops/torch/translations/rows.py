"""Reduces slices into a tensor by a 1-D index, with ScatterReduce."""

from collections.abc import Callable

import onnx_ir as ir

from onnx_segops.schemas.types import NUMBER
from onnx_segops.torch.translations.nodes import (
    INT64,
    Value,
    cast,
    constant,
    inverse,
    op,
    segop,
    transpose,
)

REDUCTIONS = {
    "sum": "sum",
    "add": "sum",
    "prod": "prod",
    "multiply": "prod",
    "mean": "mean",
    "amax": "max",
    "max": "max",
    "amin": "min",
    "min": "min",
}


def reduce_rows(
    base: Value, index: Value, rows: Value, dtype: ir.DataType, reduction: str, include_self: bool
) -> Value:
    """torch also reduces bool and the narrow integers, and takes the mean of integers."""
    wide = dtype if dtype in NUMBER else INT64
    base, rows = cast(base, dtype, wide), cast(rows, dtype, wide)

    def scatter(start: Value, data: Value, how: str = "sum") -> Value:
        return segop("ScatterReduce", data, index, None, start, reduction=how, include_initial=include_self)

    if reduction == "mean" and not wide.is_floating_point():
        sums = cast(cast(scatter(base, rows), wide, dtype), dtype, wide)
        return cast(mean_of(sums, scatter, base, rows, wide), wide, dtype)
    return cast(scatter(base, rows, reduction), wide, dtype)


def reduce_along(
    axis: int, rank: int, base: Value, rows: Value, reduce: Callable[[Value, Value], Value]
) -> Value:
    """Applies ``reduce(base, rows)``, which works on axis 0, along any axis."""
    order = [axis, *(k for k in range(rank) if k != axis)]
    return transpose(reduce(transpose(base, order), transpose(rows, order)), inverse(order))


def mean_of(
    sums: Value, add: Callable[[Value, Value], Value], base: Value, src: Value, dtype: ir.DataType
) -> Value:
    """Divides ``sums``, which is ``add(base, src)``, by the counts. Integers round down, as in torch."""
    counts = add(*(op.Expand(constant(1, dtype), op.Shape(value)) for value in (base, src)))
    return op.Div(sums if dtype.is_floating_point() else op.Sub(sums, op.Mod(sums, counts)), counts)
