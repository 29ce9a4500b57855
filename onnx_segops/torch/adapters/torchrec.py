"""torchrec's jagged tensors, without the Python lists of lengths that they keep."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.adapters.fbgemm import padded, permuted
from onnx_segops.torch.registry import replaces

JAGGED = "torchrec.sparse.jagged_tensor"


@replaces(f"{JAGGED}:JaggedTensor.to_padded_dense")
def _padded_values(_: Any, self: Any, desired_length: Any = None, padding_value: float = 0.0) -> Any:
    return padded(self.values(), self.offsets(), desired_length, padding_value)


@replaces(f"{JAGGED}:JaggedTensor.to_padded_dense_weights")
def _padded_weights(_: Any, self: Any, desired_length: Any = None, padding_value: float = 0.0) -> Any:
    weights = self.weights_or_none()
    return None if weights is None else padded(weights, self.offsets(), desired_length, padding_value)


@replaces(f"{JAGGED}:_assert_tensor_has_no_elements_or_has_integers")
def _require_integers(original: Any, tensor: Tensor | None, tensor_name: str) -> None:
    """The original first asks whether it is empty, and the model would then refuse an empty batch."""
    if tensor is not None and tensor.dtype not in (torch.int32, torch.int64):
        original(tensor, tensor_name)


def is_regular(features: Any) -> bool:
    """Whether it is a KeyedJaggedTensor whose keys all have one batch size."""
    if not isinstance(features, sys.modules[JAGGED].KeyedJaggedTensor) or not features.keys():
        return False
    return not features.variable_stride_per_key() and features.inverse_indices_or_none() is None


def positions(features: Any, keys: Tensor, extra: int = 0) -> Tensor:
    """Where those keys' lengths lie, or with one ``extra``, their offsets. A view would fix the batch."""
    return keys[..., None] * features.stride() + torch.arange(features.stride() + extra, device=keys.device)


@replaces(f"{JAGGED}:_maybe_compute_stride_kjt")
def _stride(
    original: Any,
    keys: Any,
    stride: Any,
    lengths: Any,
    offsets: Any,
    per_rank: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if stride is None and keys and per_rank is None and (lengths is not None or offsets is not None):
        return (lengths.shape[0] if offsets is None else offsets.shape[0] - 1) // len(keys)
    return original(keys, stride, lengths, offsets, per_rank, *args, **kwargs)


@replaces(f"{JAGGED}:KeyedJaggedTensor.permute")
def _permute(original: Any, self: Any, indices: Sequence[int], indices_tensor: Tensor | None = None) -> Any:
    if not is_regular(self) or not indices:
        return original(self, indices, indices_tensor)
    order = torch.tensor(indices, device=self.device()) if indices_tensor is None else indices_tensor
    lengths = self.lengths()[positions(self, torch.arange(len(self.keys()), device=order.device))]
    lengths, values, weights = permuted(None, order, lengths, self.values(), self.weights_or_none())
    keys = [self.keys()[k] for k in indices]
    return type(self)(keys, values, weights, lengths.flatten(), stride=self.stride())


@replaces(f"{JAGGED}:KeyedJaggedTensor.__getitem__")
def _one_key(original: Any, self: Any, key: str) -> Any:
    if not is_regular(self):
        return original(self, key)
    number = {name: k for k, name in enumerate(self.keys())}[key]
    window = self.offsets()[positions(self, torch.tensor(number, device=self.device()), 1)]
    size = (window[-1] - window[0]).item()
    internals.check(size >= 0)
    rows = window[0] + torch.arange(size, device=window.device)
    values, weights = (
        t if t is None else t.index_select(0, rows) for t in (self.values(), self.weights_or_none())
    )
    return sys.modules[JAGGED].JaggedTensor(values, weights, window[1:] - window[:-1], window - window[0])


@replaces(f"{JAGGED}:KeyedJaggedTensor.to_dict")
def _each_key(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    return {key: self[key] for key in self.keys()} if is_regular(self) else original(self, *args, **kwargs)
