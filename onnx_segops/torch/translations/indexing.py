"""torch's reductions whose index has an entry per slice."""

import functools
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.function_libs.torch_lib.ops.core import aten_index_put

from onnx_segops.schemas.types import NUMBER
from onnx_segops.torch.translations.nodes import (
    INT64,
    Value,
    arithmetic_type,
    cast,
    constant,
    inverse,
    merge_axes,
    op,
    same_size,
    segop,
    size,
    sizes,
    transpose,
    vector,
)
from onnx_segops.torch.translations.rows import REDUCTIONS, reduce_along, reduce_rows


def index_add(self: Value, dim: int, index: Value, source: Value, *, alpha: Any = 1) -> Value:
    if isinstance(alpha, ir.Value) or alpha != 1:
        wide, shape = arithmetic_type(self.dtype), source.shape
        source = cast(op.Mul(cast(source, self.dtype, wide), constant(alpha, wide)), wide, self.dtype)
        source.shape = shape
    return index_reduce(self, dim, index, source, "sum")


def index_reduce(
    self: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    index, source = (value if len(value.shape) else op.Reshape(value, [1]) for value in (index, source))

    def by_rows(base: Value, rows: Value) -> Value:
        return reduce_rows(base, index, rows, self.dtype, REDUCTIONS[reduce], include_self)

    if not len(self.shape):
        return op.Squeeze(by_rows(op.Reshape(self, [1]), source))
    return reduce_along(dim % len(self.shape), len(self.shape), self, source, by_rows)


def bincount(self: Value, weights: Value | None = None, minlength: Any = 0) -> Value:
    index = cast(self, self.dtype, INT64)
    count = op.ReduceMax(op.Concat(op.Add(index, 1), vector(minlength), axis=0), keepdims=0)
    if weights is None:
        return segop("ScatterReduce", op.Expand(constant(1, INT64), op.Shape(index)), index, count)
    dtype = weights.dtype if weights.dtype == ir.DataType.FLOAT else ir.DataType.DOUBLE
    return segop("ScatterReduce", cast(weights, weights.dtype, dtype), index, count)


def index_put(self: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    """With ``accumulate``, the indexed axes become one axis of rows."""
    if not accumulate:
        return aten_index_put(self, indices, values)
    by_axis, index_rank = _indices_by_axis(indices)
    axes = list(by_axis)
    order = [*axes, *(k for k in range(len(self.shape)) if k not in axes)]
    moved = transpose(self, order)
    index = _flat_index(self, by_axis)

    # In values, the indices' axes stand where the indexed ones did if those are adjacent, else first.
    rank = index_rank + len(self.shape) - len(axes)
    first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    expected = [*(index.shape or ()), *list(self.shape)[1:]]
    is_exact = axes == [0] and index.shape is not None and len(values.shape) == rank
    if not (is_exact and all(map(same_size, values.shape, expected))):
        surplus = len(values.shape) - rank
        if surplus:
            values = (op.Squeeze if surplus > 0 else op.Unsqueeze)(values, list(range(abs(surplus))))
        leading = list(range(first, first + index_rank))
        values = transpose(values, [*leading, *(k for k in range(rank) if k not in leading)])
        values = _expand(values, self.dtype, vector(op.Shape(index), sizes(moved, len(axes))))

    wide = self.dtype if self.dtype in NUMBER else INT64
    rows = cast(merge_axes(values, index_rank), self.dtype, wide)
    base = cast(merge_axes(moved, len(axes)), self.dtype, wide)
    result = segop("ScatterReduce", rows, merge_axes(index, index_rank), None, base, wrap_negative=1)
    if len(axes) > 1:
        result = op.Reshape(result, op.Shape(moved), allowzero=1)
    return transpose(cast(result, wide, self.dtype), inverse(order))


def _expand(value: Value, dtype: ir.DataType, shape: Value) -> Value:
    """onnxruntime has no Expand for bfloat16."""
    wide = ir.DataType.FLOAT if dtype == ir.DataType.BFLOAT16 else dtype
    return cast(op.Expand(cast(value, dtype, wide), shape), wide, dtype)


def _indices_by_axis(indices: Sequence[Value | None]) -> tuple[dict[int, Value], int]:
    """An integer index for each indexed axis, and their rank after broadcasting. A mask spans its axes."""
    by_axis, axis, rank = {}, 0, 0
    for index in indices:
        if index is not None and index.dtype in (ir.DataType.BOOL, ir.DataType.UINT8):
            if not len(index.shape):
                raise NotImplementedError("index_put with accumulate cannot be exported with a 0-D mask")
            positions = op.NonZero(index)
            by_axis.update({axis + k: op.Gather(positions, k) for k in range(len(index.shape))})
            axis, rank = axis + len(index.shape), max(rank, 1)
            continue
        if index is not None:
            by_axis[axis], rank = index, max(rank, len(index.shape))
        axis += 1
    return by_axis, rank


def _flat_index(self: Value, by_axis: dict[int, Value]) -> Value:
    if len(by_axis) == 1:
        return next(iter(by_axis.values()))

    def append(flat: Value, axis: int) -> Value:
        # The Gather wraps negative indices, and refuses one that would land in a neighbouring row.
        position = op.Gather(op.Range(0, size(self, axis), 1), by_axis[axis])
        return position if flat is None else op.Add(op.Mul(flat, size(self, axis)), position)

    return functools.reduce(append, by_axis, None)
