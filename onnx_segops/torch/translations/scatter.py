"""torch's scatters, whose index has an entry per element."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnx_segops.torch.translations.nodes import (
    END,
    Value,
    arithmetic_type,
    cast,
    constant,
    op,
    same_size,
    sizes,
)
from onnx_segops.torch.translations.rows import REDUCTIONS, mean_of, reduce_along, reduce_rows

_STANDARD = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def scatter(self: Value, dim: int, index: Value, src: Any, *, reduce: str) -> Value:
    if not isinstance(src, ir.Value) or len(src.shape or ()) < len(index.shape):
        src = op.Expand(constant(src, self.dtype), op.Shape(index))
        src.shape = index.shape
    return scatter_reduce(self, dim, index, src, reduce)


def scatter_reduce(
    self: Value, dim: int, index: Value, src: Value, reduce: str = "sum", *, include_self: bool = True
) -> Value:
    reduction, rank = REDUCTIONS[reduce], len(self.shape)
    if 0 in index.shape.dims:  # torch then ignores the shapes.
        return op.Identity(self)
    if 0 in (rank, len(index.shape), len(src.shape)):
        base, entries, values = (op.Reshape(value, [-1]) for value in (self, index, src))
        values = op.Slice(values, [0], op.Shape(entries))
        return op.Reshape(
            reduce_rows(base, entries, values, self.dtype, reduction, include_self), op.Shape(self)
        )

    axis = dim % rank
    if not all(map(same_size, src.shape, index.shape)):  # torch reads only as much of src as index covers.
        src = op.Slice(src, [0] * rank, op.Shape(index))
    row_index = _row_index(index, axis)
    if row_index is None:
        return _reduce_elements(self, axis, index, src, reduction, include_self)

    def by_rows(base: Value, rows: Value) -> Value:
        return reduce_rows(base, row_index, rows, self.dtype, reduction, include_self)

    narrower = [k for k in range(rank) if k != axis and not same_size(self.shape[k], index.shape[k])]
    return _within(self, index, narrower, lambda base: reduce_along(axis, rank, base, src, by_rows))


def _row_index(index: Value, axis: int) -> Value | None:
    """The 1-D index that ``index`` repeats along every other axis, if the graph shows that it does."""
    source, from_end = index, axis - len(index.shape)
    while source.shape is not None:
        dims = list(source.shape)
        if all(size == 1 for k, size in enumerate(dims, -len(dims)) if k != from_end):
            flat = source if len(dims) == 1 else op.Reshape(source, [-1])
            if len(dims) >= -from_end and same_size(dims[from_end], index.shape[axis]):
                return flat
            is_single = all(size == 1 for size in dims)
            return op.Expand(flat, sizes(index, axis, axis + 1)) if is_single else None
        source = _repeated(source, from_end)
        if source is None:
            break
    return None


def _repeated(value: Value, axis: int) -> Value | None:
    """The tensor that ``value`` copies, keeping or broadcasting the axis that is counted from the end."""
    node = value.producer()
    if node is None or node.domain or node.op_type not in ("Expand", "Tile", "Identity", "Cast"):
        return None
    source = node.inputs[0]
    # A translation's inner steps have no shape. For ``repeat`` there is an Expand that only adds axes.
    while source.shape is None and source.producer() and source.producer().op_type == "Expand":
        if node.op_type != "Tile":
            return None
        source = source.producer().inputs[0]
    if source.shape is None or source.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        return None
    size = source.shape[axis] if len(source.shape) >= -axis else 1
    is_narrowed = source.dtype.itemsize > value.dtype.itemsize
    return source if not is_narrowed and (size == 1 or same_size(size, value.shape[axis])) else None


def _within(base: Value, index: Value, axes: Sequence[int], update: Callable[[Value], Value]) -> Value:
    """Updates the corner of ``base`` that ``index`` covers on ``axes``, and keeps the rest."""
    if not axes:
        return update(base)
    axis, *others = axes
    edge = sizes(index, axis, axis + 1)
    inside, outside = op.Slice(base, [0], edge, [axis]), op.Slice(base, edge, [END], [axis])
    return op.Concat(_within(inside, index, others, update), outside, axis=axis)


def _reduce_elements(
    self: Value, axis: int, index: Value, src: Value, reduction: str, include_self: bool
) -> Value:
    """The standard form. It uses ScatterElements: onnxruntime's ScatterND races on repeated indices."""
    dtype = arithmetic_type(self.dtype)
    base, src = cast(self, self.dtype, dtype), cast(src, self.dtype, dtype)

    def combine(start: Value, values: Value, how: str) -> Value:
        if not include_self:
            neutral = op.Expand(constant(_neutral(how, dtype), dtype), op.Shape(index))
            start = op.ScatterElements(start, index, neutral, axis=axis)
        return op.ScatterElements(start, index, values, axis=axis, reduction=_STANDARD[how])

    add = functools.partial(combine, how="sum")
    if reduction == "mean":
        sums = add(base, src)
        if not dtype.is_floating_point():
            sums = cast(cast(sums, dtype, self.dtype), self.dtype, dtype)
        return cast(mean_of(sums, add, base, src, dtype), dtype, self.dtype)
    result = combine(base, src, reduction)
    if reduction in ("max", "min") and dtype.is_floating_point():
        # onnxruntime's max and min drop a NaN or keep it, depending on where it stands.
        marks = add(*(op.Cast(op.IsNaN(value), to=ir.DataType.FLOAT) for value in (base, src)))
        result = op.Where(op.Cast(marks, to=ir.DataType.BOOL), constant(math.nan, dtype), result)
    return cast(result, dtype, self.dtype)


def _neutral(reduction: str, dtype: ir.DataType) -> Any:
    least, most = (-math.inf, math.inf) if dtype.is_floating_point() else (dtype.min, dtype.max)
    return {"sum": 0, "prod": 1, "max": least, "min": most}[reduction]
