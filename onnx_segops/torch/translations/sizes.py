"""Arithmetic on sizes."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_segops.torch.arithmetic import FUNCTIONS
from onnx_segops.torch.translations.nodes import END, INT64, Value, constant, op, vector


def exact_size(formula: Any) -> Value:
    return op.Cast(_double(formula), to=INT64)


def roll(x: Value, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Value:
    """torch's translation is wrong for a shift beyond the axis's size."""
    if not dims:
        return op.Reshape(roll(op.Reshape(x, [-1]), shifts, [0]), op.Shape(x), allowzero=1)
    shape = op.Shape(x)
    for shift, axis in zip(shifts, dims, strict=True):
        cut = op.Mod(op.Neg(vector(shift)), op.Max(op.Gather(shape, [axis]), vector(1)))
        x = op.Concat(op.Slice(x, cut, [END], [axis]), op.Slice(x, [0], cut, [axis]), axis=axis)
    return x


def _double(formula: Any) -> Value:
    if not isinstance(formula, list):
        return constant(formula, ir.DataType.DOUBLE)
    return getattr(op, FUNCTIONS[formula[0]][1])(*map(_double, formula[1:]))
