"""Runs one operator on a caller's GPU tensors and stream: see ``cuda/provider/direct_call.cc``."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from onnx_segops.runtime.backends.cuda.library import check, cuda_library
from onnx_segops.schemas import DOMAIN, Signature


class Operand(NamedTuple):
    """A dense tensor: on the GPU, or on the host where the signature reads it there."""

    element_type: int
    shape: Sequence[int]
    address: int


class _Tensor(ctypes.Structure):
    _fields_ = (("type", c_int64), ("rank", c_int64), ("dims", POINTER(c_int64)), ("data", c_void_p))


class _Attribute(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("text", c_char_p), ("count", c_int64), ("values", c_void_p))


_Allocate = ctypes.CFUNCTYPE(c_bool, c_size_t, c_int, POINTER(c_int64), c_size_t, POINTER(c_void_p))


class _Request(ctypes.Structure):
    _fields_ = (
        ("op", c_char_p),
        ("label", c_char_p),
        ("inputs", POINTER(_Tensor)),
        ("attributes", POINTER(_Attribute)),
        ("input_count", c_size_t),
        ("attribute_count", c_size_t),
        ("output_count", c_size_t),
        ("allocate", _Allocate),
        ("stream", c_void_p),
        ("device", c_int),
    )


def run_on_gpu(
    signature: Signature,
    inputs: Sequence[Operand | None],
    attrs: Mapping[str, Any],
    output_count: int,
    allocate: Callable[[int, list[int]], int],
    device: int,
    stream: int,
) -> None:
    """``attrs`` have been parsed. ``allocate(element_type, shape)`` gives each output's address, in order."""
    failures: list[BaseException] = []

    def allocate_output(_position: int, element_type: int, dims: Any, rank: int, address: Any) -> bool:
        try:
            address[0] = allocate(element_type, dims[:rank])
        except BaseException as error:  # It cannot pass through the library.
            failures.append(error)
        return not failures

    tensors = [_tensor(operand) for operand in inputs]
    attributes = [_attribute(name, value) for name, value in attrs.items() if value is not None]
    request = _Request(
        signature.name.encode(),
        f"{DOMAIN}.{signature.name} node '{signature.function_name}'".encode(),
        (_Tensor * len(tensors))(*tensors),
        (_Attribute * len(attributes))(*attributes),
        len(tensors),
        len(attributes),
        output_count,
        _Allocate(allocate_output),
        stream,
        device,
    )
    outcome = cuda_library().SegopsRunOperator(ctypes.byref(request))
    if failures:
        raise failures.pop()
    check(outcome)


def _integers(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


def _tensor(operand: Operand | None) -> _Tensor:
    if operand is None:
        return _Tensor()
    return _Tensor(operand.element_type, len(operand.shape), _integers(operand.shape), operand.address)


def _attribute(name: str, value: Any) -> _Attribute:
    if isinstance(value, str):
        return _Attribute(name.encode(), value.encode(), len(value.encode()))
    values = value if isinstance(value, Sequence) else [value]
    array = ((c_float if any(isinstance(v, float) for v in values) else c_int64) * len(values))(*values)
    return _Attribute(name.encode(), None, len(values), ctypes.cast(array, c_void_p))
