"""torch's quantized bags and embeddings, whose rows EmbeddingBags reads as they are."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from onnx_segops.errors import InvalidModelError
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.registry import prepares_module, replaces

_MODULES = "torch.ao.nn.quantized.modules.embedding_ops"


def _bags(
    bits: int,
    _: Any,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor | None = None,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    pruned_weights: bool = False,
    per_sample_weights: Tensor | None = None,
    compressed_indices_mapping: Tensor | None = None,
    include_last_offset: bool = False,
) -> Any:
    """torch's kernels sum, whatever the ``mode``."""
    attrs: dict[str, Any] = {"bits": [bits], "encoding": "offsets" if include_last_offset else "starts"}
    if pruned_weights and compressed_indices_mapping is not None and compressed_indices_mapping.shape != (1,):
        # A pruned row is mapped to -1. Its entries read the last row, with no weight.
        indices = compressed_indices_mapping[indices]
        given = 1.0 if per_sample_weights is None else per_sample_weights.view_as(indices)
        per_sample_weights, attrs["wrap_negative"] = torch.where(indices < 0, 0.0, given), 1
    if per_sample_weights is not None:
        per_sample_weights = per_sample_weights.float().view_as(indices)
    own = [tensor for tensor in (offsets, per_sample_weights) if tensor is not None]
    attrs |= {"segmented": [int(offsets is not None)], "weighted": [int(per_sample_weights is not None)]}
    # The results have the type of the empty value, and so follow a conversion of the model to float16.
    empty = torch.tensor([0.0], dtype=torch.float32, device=indices.device)
    return FUNCTIONS["embedding_bags"](None, None, None, empty, weight, indices, *own, **attrs)[0]


replaces("quantized::embedding_bag_byte_rowwise_offsets")(functools.partial(_bags, 8))
replaces("quantized::embedding_bag_4bit_rowwise_offsets")(functools.partial(_bags, 4))


class _Rows(torch.nn.Module):
    """Stands in for a layer's packed weight, an object that torch cannot trace."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.dtype, self._weight = weight.dtype, lambda: weight  # The layer's repr asks for these.
        self.bits = 4 if weight.dtype == torch.quint4x2 else 8
        scales, zero_points = (
            weight.q_per_channel_scales().float(),
            weight.q_per_channel_zero_points().float(),
        )
        terms = torch.stack([scales, -zero_points * scales], 1).to(
            torch.half if self.bits == 4 else torch.float
        )
        if self.bits == 4 and weight.shape[1] % 2:
            raise InvalidModelError(f"a 4-bit table has the width {weight.shape[1]}, expected an even one")
        values = weight.int_repr().view(weight.shape[0], weight.shape[1] * self.bits // 8)
        self.register_buffer("rows", torch.cat([values, terms.view(torch.uint8)], 1))


@prepares_module
@contextlib.contextmanager
def _with_plain_rows(module: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for layer in list(module.modules()):
            if isinstance(layer, sys.modules[_MODULES].Embedding):
                stack.enter_context(mock.patch.dict(layer._modules, _packed_params=_Rows(layer.weight())))
        yield


@replaces(f"{_MODULES}:EmbeddingBag.forward")
def _bag_forward(
    _: Any,
    self: Any,
    indices: Tensor,
    offsets: Tensor | None = None,
    per_sample_weights: Tensor | None = None,
    compressed_indices_mapping: Tensor | None = None,
) -> Any:
    table, more = self._packed_params, (compressed_indices_mapping, self.include_last_offset)
    return _bags(
        table.bits, _, table.rows, indices, offsets, False, 0, self.pruned_weights, per_sample_weights, *more
    )


@replaces(f"{_MODULES}:Embedding.forward")
def _embedding_forward(_: Any, self: Any, indices: Tensor) -> Any:
    rows = _bags(self._packed_params.bits, _, self._packed_params.rows, indices.flatten()[:, None])
    return rows.view(*indices.shape, rows.shape[1])
