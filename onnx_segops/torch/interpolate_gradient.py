"""Interpolate is linear in X, so its gradient is the transposed map: the same taps, read backwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_segops.kernels.interpolate import axis_scales, taps, windows
from onnx_segops.schemas.ops.interpolate import spatial_axes
from onnx_segops.torch.reduction_gradient import widen


@torch.library.custom_op("segops::_interpolate_adjoint", mutates_args=())
def interpolate_adjoint(
    grad: Tensor,
    scale: Tensor | None,
    shape: Sequence[int],
    mode: str,
    align_corners: int,
    align_mode: int,
    data_format: str | None,
) -> Tensor:
    if tuple(grad.shape) == tuple(shape):
        return grad.clone(memory_format=torch.contiguous_format)
    axes, result = spatial_axes(grad.ndim, data_format), widen(grad)
    scales = axis_scales(None if scale is None else scale.numpy(force=True), len(axes))
    for axis, factor in zip(axes, scales, strict=True):
        n, m = shape[axis], grad.shape[axis]
        if mode == "area":
            spans = enumerate(windows(n, m))
            entries = [
                (np.full(b - a, j), np.arange(a, b), np.full(b - a, 1 / (b - a))) for j, (a, b) in spans
            ]
        else:
            entries = [(np.arange(m), *tap) for tap in taps(n, m, factor, mode, align_corners, align_mode)]
        outputs, inputs, weights = (torch.from_numpy(np.concatenate(c)) for c in zip(*entries, strict=True))
        rows, weights = result.movedim(axis, 0), weights.to(result.dtype)
        rows = torch.ops.segops.gather_scatter_reduce.default(rows, outputs, inputs, n, None, weights)
        result = rows.movedim(0, axis)
    return grad.new_empty(shape).copy_(result)


@interpolate_adjoint.register_fake
def _result(grad: Tensor, scale: Tensor | None, shape: Sequence[int], *_: Any) -> Tensor:
    return grad.new_empty(shape)


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    grad, scale, _, *attrs = inputs
    ctx.attrs = dict(zip(("mode", "align_corners", "align_mode", "data_format"), attrs, strict=True))
    ctx.size = [grad.shape[axis] for axis in spatial_axes(grad.ndim, ctx.attrs["data_format"])]
    ctx.save_for_backward(scale)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (scale,), interpolate = ctx.saved_tensors, torch.ops.segops.interpolate
    if scale is None:
        return interpolate.default(grad, None, ctx.size, **ctx.attrs), *[None] * 6
    return interpolate.tensor(grad, scale, **ctx.attrs), *[None] * 6


interpolate_adjoint.register_autograd(_backward, setup_context=_save)
