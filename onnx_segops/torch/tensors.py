"""Moves values between Python, torch and numpy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.signature import Input, one_of_types
from onnx_segops.schemas.types import DTYPES

TORCH_DTYPES: dict[int, torch.dtype] = {kind: getattr(torch, dtype.name) for kind, dtype in DTYPES.items()}
_ELEMENT_TYPES = {dtype: kind for kind, dtype in TORCH_DTYPES.items()}
_BFLOAT16 = DTYPES[TensorProto.BFLOAT16]


def element_type(spec: Input, tensor: torch.Tensor) -> int:
    if tensor.dtype not in _ELEMENT_TYPES:
        name = str(tensor.dtype).removeprefix("torch.")
        raise InvalidInputError(f"{spec.name} has type {name}, expected {one_of_types(spec.type.types)}")
    return _ELEMENT_TYPES[tensor.dtype]


def to_array(spec: Input, value: Any) -> np.ndarray:
    """A tensor's contents, shared if it is on the CPU, or the array for a host input's Python numbers."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value, DTYPES[spec.type.types[0]])
    element_type(spec, value)
    return as_array(value)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(_BFLOAT16)
    return tensor.numpy(force=True)


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A contiguous tensor, as the operators' fake results promise."""
    if array.dtype == _BFLOAT16:
        return to_tensor(array.view(np.int16), device).view(torch.bfloat16)
    # onnxruntime's uint64 is C's unsigned long long, a spelling that torch does not know.
    tensor = torch.from_numpy(array.view(array.dtype.name))
    return tensor.new_empty(array.shape, device=device) if array.size == 0 else tensor.to(device)


def grouped(specs: Sequence[Input], values: Sequence[Any]) -> list[Any]:
    """As a torch operator has them: the tensors of a variadic input are one list."""
    fixed = len(specs) - 1
    return [*values[:fixed], list(values[fixed:])] if specs[-1].variadic else list(values)


def flattened(specs: Sequence[Input], values: Sequence[Any]) -> list[Any]:
    """Undoes ``grouped``."""
    return [*values[:-1], *values[-1]] if specs[-1].variadic else list(values)


def device_of(specs: Sequence[Input], values: Any) -> torch.device:
    """Where results go: to the device of the data, or else of the first tensor."""
    data = [value for spec, value in zip(specs, values, strict=False) if spec.type.is_data]
    return next((value.device for value in (*data, *values) if torch.is_tensor(value)), torch.device("cpu"))
