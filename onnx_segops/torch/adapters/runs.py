"""``unique_consecutive``."""

from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch.registry import replaces


@replaces(torch.unique_consecutive, torch.Tensor.unique_consecutive)
def _unique_consecutive(
    _original: Any,
    input: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    items, axis = (input.flatten(), 0) if dim is None or input.ndim == 0 else (input, dim)
    positions = torch.arange(items.shape[axis], device=input.device)
    differs = (items != items.index_select(axis, (positions - 1).clamp(min=0))).movedim(axis, 0)
    if differs.ndim > 1:
        differs = differs.sum(list(range(1, differs.ndim))) > 0
    is_first = differs | (positions == 0)
    starts, inverse = is_first.nonzero()[:, 0], is_first.cumsum(0) - 1

    results = [items.index_select(axis, starts)]
    if return_inverse:
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(torch.zeros_like(starts).index_add(0, inverse, torch.ones_like(inverse)))
    return results[0] if len(results) == 1 else tuple(results)
