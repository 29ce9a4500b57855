"""Products of groups of rows, each with its own matrix: torch's, pyg-lib's and those of transformers."""

from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.branches import Unexportable
from onnx_segops.torch.product_gradient import outer_sums
from onnx_segops.torch.registry import decomposes, replaces


def by_offsets(data: Tensor, offsets: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Weights that are a transposed view stay as they are stored."""
    is_transposed = internals.statically_known_true(weights.stride(1) < weights.stride(2))
    weights = weights.transpose(1, 2) if is_transposed else weights
    attrs = {"encoding": "offsets", "transposed_weights": int(is_transposed)}
    return torch.ops.segops.segment_mat_mul.default(data, offsets, weights, bias, **attrs)  # type: ignore[no-any-return]


@decomposes(internals.GROUPED_MM[1], "transformers::grouped_mm_fallback")
def grouped_mm(
    input: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: Any = None
) -> Tensor:
    """``offs`` has the groups' ends, along the axis that a 2-D operand has in place of a batch."""
    if bias is not None or out_dtype not in (None, input.dtype):
        raise Unexportable("grouped_mm exports without bias and out_dtype", "Add and convert afterwards")
    if offs is None:
        return input.bmm(mat2)
    offsets = torch.cat([offs.new_zeros(1), offs])
    if mat2.ndim == 3:
        return by_offsets(input, offsets, mat2)
    if input.ndim == 3:
        return by_offsets(mat2.t(), offsets, input.transpose(1, 2)).t()
    return outer_sums(input.t(), mat2, offsets.long())


@replaces(*internals.GROUPED_MM, internals.GROUPED_MM[1].overloadpacket)
def _traced_grouped_mm(original: Any, *args: Any, **kwargs: Any) -> Tensor:
    """torch's own rule for its result takes bfloat16 alone, and only sizes that its GPU kernel does."""
    return grouped_mm(*args, **kwargs)


@replaces("pyg_lib.ops:segment_matmul")
def segment_matmul(original: Any, inputs: Tensor, ptr: Tensor, other: Tensor, bias: Any = None) -> Tensor:
    return by_offsets(inputs, ptr, other, bias)


@decomposes(torch.ops.aten.histc.default)
def histc(input: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """Mixtures of experts count their tokens with it."""
    if min == max:
        return NotImplemented
    values = input.flatten() if input.is_floating_point() else input.flatten().double()
    is_inside = (values >= min) & (values <= max)
    index = torch.where(is_inside, (values - min) * bins / (max - min), -1).long().clamp(max=bins - 1)
    return torch.ops.segops.scatter_reduce.default(torch.ones_like(index), index, bins, drop_negative=1).to(
        input.dtype
    )
