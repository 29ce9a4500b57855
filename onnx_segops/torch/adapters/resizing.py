"""``F.interpolate`` as it is traced, where ONNX's Resize would round a size or a position otherwise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.pooling import adaptive_mean
from onnx_segops.torch.registry import replaces

# A scale times this is at least the scale in float32 too.
_ROUNDED_UP = 1 + 2**-22


@replaces(torch.nn.functional.interpolate)
def interpolate(
    original: Any, input: torch.Tensor, size: Any, scale_factor: Any, mode: str, **options: Any
) -> Any:
    rank, is_nearest = input.ndim - 2, mode in ("nearest", "nearest-exact")
    given = scale_factor if size is None else size
    given = list(given) if isinstance(given, Sequence) else [given] * rank
    if (
        (size is None) == (scale_factor is None)
        or not 0 < len(given) == rank <= 3
        or not all(
            isinstance(item, int | torch.SymInt if size is not None else int | float) for item in given
        )
        or ((is_nearest or mode == "area") and options["align_corners"] is not None)
        or options["antialias"]
    ):
        return original(input, size, scale_factor, mode, **options)

    old, scales = input.shape[2:], given if size is None else None
    new = [torch.sym_int(n * scale) for n, scale in zip(old, scales, strict=True)] if scales else given
    if mode == "area":
        return adaptive_mean(input, rank, new)
    if options["recompute_scale_factor"]:
        scales = None
    for n, scale in zip(old, scales or (), strict=False):
        if 1 < scale < 2:  # Whether an axis that keeps its size is resampled varies: leave a guard.
            bool(n >= math.ceil(1 / (scale - 1)))
    if is_nearest:
        if mode == "nearest" and all(map(_resize_agrees, old, new, scales or [None] * rank)):
            return original(input, size, scale_factor, mode, **options)
        if mode == "nearest" and not scales:
            return FUNCTIONS["interpolate"](input, size=new, mode="nearest")
        for axis, (m, scale) in enumerate(zip(new, scales or [None] * rank, strict=True), 2):
            input = input.index_select(axis, _nearest(input, axis, m, scale, mode == "nearest-exact"))
        return input
    if not scales or all(scale * 64 % 1 == 0 for scale in scales):
        return original(input, size, scale_factor, mode, **options)
    if options["align_corners"]:
        return original(input, new, None, mode, **options)
    result = original(input, None, [scale * _ROUNDED_UP for scale in scales], mode, **options)
    for axis, m in enumerate(new, 2):
        result = torch.ops.aten.slice(result, axis, 0, m)
    return result


def _resize_agrees(n: Any, m: Any, scale: float | None) -> bool:
    """Resize divides a position by the scale, where torch multiplies it by the inverse."""
    if scale is not None:
        return math.log2(scale) % 1 == 0 or scale in range(1, 33)
    if not (isinstance(n, int) and isinstance(m, int)):
        return False
    positions = np.arange(m, dtype=np.float32)
    return bool(np.all(np.floor(positions / np.float32(m / n)) == np.floor(positions * np.float32(n / m))))


def _nearest(x: torch.Tensor, axis: int, count: Any, scale: float | None, is_centred: bool) -> torch.Tensor:
    def number(value: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return x.new_full((), value, dtype=dtype)

    step = number(x.shape[axis]) / number(count) if scale is None else number(1 / scale)
    positions = (torch.arange(count, device=x.device).float() + 0.5 * is_centred) * step
    return positions.long().minimum(number(x.shape[axis] - 1, torch.int64))
