"""Keeps Einsum out of exports: onnxruntime's divides by zero on an empty batch, which ends the process."""

from typing import Any

import torch

from onnx_segops.torch import internals
from onnx_segops.torch.registry import decomposes

aten = torch.ops.aten


@decomposes(aten.einsum.default)
def _einsum(*args: Any, **kwargs: Any) -> Any:
    """In matrix products, as eager computes it."""
    return internals.call_composite(aten.einsum.default, *args, **kwargs)


@decomposes(aten.mT.default)
def _transposed(x: torch.Tensor) -> torch.Tensor:
    return x.transpose(-2, -1)


@decomposes(aten.mH.default)
def _adjoint(x: torch.Tensor) -> torch.Tensor:
    return x.transpose(-2, -1).conj()
