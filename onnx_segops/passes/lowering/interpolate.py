"""Resize rounds sizes and positions in other ways, so each axis is resampled by Gather."""

import functools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call

_AXES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_CUBIC_A = -0.75
_f32 = np.float32


@dataclass(frozen=True)
class _Axis:
    """``before`` and ``after`` are 0-D sizes, and ``trailing`` is the number of axes that follow."""

    position: int
    trailing: int
    before: ir.Value
    after: ir.Value
    scale: ir.Value | None


def form(call: Call) -> ir.Value:
    op, mode, layout = call.op, call.attrs["mode"], call.attrs["data_format"]
    shape = call.facts["X"].shape
    count = len(layout) - 2 if layout else _AXES.get(mode) or (shape and len(shape) - 2)
    first = 1 if layout and layout.endswith("C") else 2
    x = call.inputs["X"] if mode == "nearest" else call.wide("X")
    scale, size = call.inputs.get("scale"), call.inputs.get("size")

    sizes = op.Shape(x, start=first, end=-1 if first == 1 else None)
    if scale is not None:
        scale = op.Expand(scale, op.Shape(sizes))
        size = _int(op, op.Mul(_float(op, sizes), scale))
    y, old, new = x, sizes, size
    if not count:  # The rank is not known: add spatial axes of one element, up to three.
        y = op.Reshape(x, _padded(op, op.Shape(x), 5), allowzero=1)
        old, new, scale = _padded(op, old, 3), _padded(op, new, 3), scale and _padded(op, scale, 3)
    unchanged = op.Equal(op.ReduceMax(op.Abs(op.Sub(old, new)), keepdims=0), 0)
    total = count or 3
    for k in range(total):
        axis = _Axis(
            first + k,
            total + 1 - first - k,
            op.Gather(old, k),
            op.Gather(new, k),
            scale and op.Gather(scale, k),
        )
        y = _area(op, y, axis) if mode == "area" else _sample(call, y, axis, unchanged)
    if not count:
        y = op.Reshape(y, op.Concat(op.Shape(x, end=2), size, axis=0), allowzero=1)
    return y if mode == "nearest" else call.narrow(y, "X")


def _padded(op: Builder, vector: ir.Value | None, length: int) -> ir.Value:
    return op.Slice(op.Concat(vector, op.CastLike([1, 1], vector), axis=0), [0], [length])


def _int(op: Builder, value: ir.Value) -> ir.Value:
    return op.Cast(value, to=TensorProto.INT64)


def _float(op: Builder, value: ir.Value) -> ir.Value:
    return op.Cast(value, to=TensorProto.FLOAT)


def _sample(call: Call, x: ir.Value, axis: _Axis, unchanged: ir.Value) -> ir.Value:
    op, mode = call.op, call.attrs["mode"]
    n, m, own = _float(op, axis.before), _float(op, axis.after), _rows.arange(op, axis.after)
    if call.attrs["align_corners"]:
        step = op.Div(op.Sub(n, _f32(1)), op.Sub(m, _f32(1)))
    else:
        step = op.Div(n, m) if axis.scale is None else op.Div(_f32(1), axis.scale)
    step = op.Where(op.Equal(axis.after, 1), _f32(0), step)
    centred = not call.attrs["align_corners"] and (mode == "bicubic" or not call.attrs["align_mode"])
    if mode != "nearest" and centred:
        positions = op.Sub(op.Mul(step, op.Add(_float(op, own), _f32(0.5))), _f32(0.5))
    else:
        positions = op.Mul(step, _float(op, own))
    positions = positions if mode == "bicubic" else op.Max(positions, _f32(0))
    below = op.Floor(positions)

    def tap(offset: int) -> ir.Value:
        index = op.Clip(op.Add(_int(op, below), offset), 0, op.Sub(axis.before, 1))
        return op.Gather(x, op.Where(unchanged, own, index), axis=axis.position)

    if mode == "nearest":
        return tap(0)
    t = _along(op, op.CastLike(op.Sub(positions, below), x), axis)
    weights = _cubic(op, t) if mode == "bicubic" else {0: op.Sub(op.CastLike(1, t), t), 1: t}
    blended = functools.reduce(op.Add, [op.Mul(tap(offset), weight) for offset, weight in weights.items()])
    return op.Where(unchanged, tap(0), blended)


def _cubic(op: Builder, t: ir.Value) -> dict[int, ir.Value]:
    def polynomial(distance: ir.Value, *coefficients: float) -> ir.Value:
        numbers = [op.CastLike(_f32(coefficient), t) for coefficient in coefficients]
        return functools.reduce(lambda total, number: op.Add(op.Mul(total, distance), number), numbers)

    a, one = _CUBIC_A, op.CastLike(1, t)
    near, far, rest = (a + 2, -a - 3, 0, 1), (a, -5 * a, 8 * a, -4 * a), op.Sub(one, t)
    return {
        -1: polynomial(op.Add(one, t), *far),
        0: polynomial(t, *near),
        1: polynomial(rest, *near),
        2: polynomial(op.Add(one, rest), *far),
    }


def _area(op: Builder, x: ir.Value, axis: _Axis) -> ir.Value:
    """Gathers every window at the width of the widest, and sums what lies inside it."""
    n, m, own = axis.before, axis.after, _rows.arange(op, axis.after)
    starts = op.Div(op.Mul(own, n), m)
    widths = op.Sub(op.Div(op.Add(op.Mul(op.Add(own, 1), n), op.Sub(m, 1)), m), starts)
    steps = op.Unsqueeze(_rows.arange(op, _rows.largest(op, widths, 1)), [1])
    windows = op.Gather(x, op.Min(op.Add(starts, steps), op.Sub(n, 1)), axis=axis.position)
    inside = op.Where(_along(op, op.Less(steps, widths), axis), windows, op.CastLike(0, x))
    sums = op.ReduceSum(inside, [axis.position], keepdims=0)
    return op.Div(sums, _along(op, op.CastLike(widths, x), axis))


def _along(op: Builder, tensor: ir.Value, axis: _Axis) -> ir.Value:
    """Lines the tensor's last axis up with the spatial axis."""
    return op.Unsqueeze(tensor, list(range(-axis.trailing, 0))) if axis.trailing else tensor
