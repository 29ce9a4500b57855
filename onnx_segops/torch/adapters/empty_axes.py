"""Operators whose translation in torch is wrong where a dynamic axis has the size 0, or does not have 1."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnxscript.function_libs.torch_lib.ops import core

from onnx_segops.torch import internals
from onnx_segops.torch.registry import decomposes, replaces, translates
from onnx_segops.torch.translations.nodes import INT64, Value, cast, op, vector

aten = torch.ops.aten


def _axes(rank: int, dim: int | Sequence[int] | None) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim
    return [k % rank for k in given or range(rank)] if rank else []


@translates(aten.mean.default, aten.mean.dim)
def _mean(x: Value, dim: Any = None, keepdim: bool = False, *, dtype: int = -1) -> Value:
    """The mean of nothing is NaN."""
    axes, kind = _axes(len(x.shape), dim), x.dtype if dtype == -1 else ir.DataType(dtype)
    mean = op.ReduceMean(cast(x, x.dtype, kind), axes, keepdims=keepdim) if axes else op.Cast(x, to=kind)
    if all(isinstance(x.shape[k], int) and x.shape[k] for k in axes):
        return mean
    is_empty = op.Equal(op.ReduceMin(op.Gather(op.Shape(x), axes), keepdims=0), 0)
    return op.Mul(mean, op.Cast(op.Where(is_empty, math.nan, 1.0), to=kind))


@decomposes(aten.var.correction)
def _var(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    axes = _axes(x.ndim, dim)
    wide = x.float() if x.itemsize < 4 else x
    squares = (wide - wide.mean(axes, keepdim=True)).abs().square().sum(axes, keepdim=keepdim)
    count = squares.new_full((), math.prod(x.shape[k] for k in axes))
    return (squares / (count - (1 if correction is None else correction)).clamp(min=0)).to(x.dtype.to_real())


@decomposes(aten.var_mean.correction)
def _var_mean(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return _var(x, dim, correction=correction, keepdim=keepdim), x.mean(_axes(x.ndim, dim), keepdim=keepdim)


@translates(aten.any.default, aten.any.dim, aten.any.dims)
def _any(x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    """onnxruntime's maximum of nothing is the least integer, which torch's translation takes as true."""
    truth, axes = op.Cast(x, to=ir.DataType.BOOL), [] if dim == [] else _axes(len(x.shape), dim)
    if axes:
        truth = op.Greater(op.ReduceMax(op.Cast(truth, to=INT64), axes, keepdims=keepdim), 0)
    return op.Cast(truth, to=x.dtype) if x.dtype == ir.DataType.UINT8 else truth


@translates(aten.reshape.default)
def _reshape(x: Value, shape: Sequence[Any]) -> Value:
    return core.aten_view(x, shape)


@translates(aten.copy.default)
def _copy(x: Value, src: Value, non_blocking: bool = False) -> Value:
    copied = op.Cast(src, to=x.dtype)
    return copied if src.shape == x.shape else op.Expand(copied, op.Shape(x))


@decomposes(aten.unbind.int)
def _unbind(x: torch.Tensor, dim: int = 0) -> Any:
    """The trace has fixed the axis, but torch's translation may not see that, and gives a sequence."""
    if isinstance(x.shape[dim], int):
        return NotImplemented
    return [x.select(dim, k) for k in range(x.shape[dim])]


@replaces(torch.squeeze, torch.Tensor.squeeze)
def _squeeze(original: Any, input: torch.Tensor, *dims: Any, dim: Any = None) -> Any:
    """The result's rank depends on a dynamic axis, so that is a branch of the model's."""
    given = (dims[0] if len(dims) == 1 else dims) if dims else dim
    if given is None or not input.ndim:
        return original(input)
    with internals.asked_by_the_model():
        axes = [k for k in ([given] if isinstance(given, int) else given) if input.shape[k] == 1]
    for k in sorted((k % input.ndim for k in axes), reverse=True):
        input = original(input, k) if isinstance(input.shape[k], int) else input.select(k, 0)
    return input


@translates(aten.squeeze.dim)
def _squeezed(x: Value, dim: int) -> Value:
    """torch has traced it as doing nothing to any other axis."""
    return op.Squeeze(x, vector(dim)) if len(x.shape) and x.shape[dim] == 1 else op.Identity(x)
