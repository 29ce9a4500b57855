"""``x % n`` for a dynamic ``n``, which torch's translation takes to be a constant."""

from typing import Any

import torch

from onnx_segops.torch.registry import decomposes


@decomposes(torch.ops.aten.remainder.Scalar)
def _remainder(x: torch.Tensor, other: Any) -> Any:
    if not isinstance(other, torch.SymInt | torch.SymFloat):
        return NotImplemented
    dtype = torch.result_type(x, 1 if isinstance(other, torch.SymInt) else 1.0)
    return x.remainder(x.new_full((), other, dtype=dtype))  # type: ignore[arg-type]
