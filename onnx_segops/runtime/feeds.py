"""Carries the arrays that onnxruntime's Python interface refuses or misreads."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto
from onnxruntime.capi import onnxruntime_pybind11_state as state

from onnx_segops.runtime.failures import InvalidArgument
from onnx_segops.schemas.types import ANY, DTYPES, is_float, tensor_type_string

HOST = -1  # In place of a GPU's number.
ELEMENT_TYPES_BY_STRING = {tensor_type_string(element_type): element_type for element_type in ANY}
BFLOAT16 = DTYPES[TensorProto.BFLOAT16]
BFLOAT16_TYPE = tensor_type_string(TensorProto.BFLOAT16)
_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DLPACK_DEFAULT_STREAM = 1


class Feeds:
    """Checks and normalises the feeds of one session."""

    def __init__(
        self, inputs: Sequence[Any], overridable: Sequence[Any], wait_for_gpu: Callable[[int], None] | None
    ) -> None:
        self._wait_for_gpu, self._inputs = wait_for_gpu, inputs
        self._required = [arg.name for arg in inputs if not arg.type.startswith("optional")]
        self._dtypes = {
            arg.name: DTYPES.get(ELEMENT_TYPES_BY_STRING.get(arg.type, 0)) for arg in (*inputs, *overridable)
        }
        self._plain = {name: self._dtypes[name] for name in self._required}

    def are_plain(self, feeds: Mapping[str, Any]) -> bool:
        """Whether these are just the required arrays, each of its declared type: the fast, usual case."""
        try:
            for name, dtype in self._plain.items():
                value = feeds[name]
                if type(value) is not np.ndarray or value.dtype is not dtype or not value.flags.aligned:
                    return False
        except KeyError:
            return False
        return len(feeds) == len(self._plain)

    def normalise(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if not hasattr(feeds, "items"):
            raise TypeError(f"expected a mapping from input names to arrays, not {type(feeds).__name__}")
        given = {name: value for name, value in feeds.items() if value is not None}
        self.check_names(given)
        return {name: self.normalise_one(name, value) for name, value in given.items()}

    def check_names(self, names: Collection[str]) -> None:
        problems = [f"input '{name}' is missing" for name in self._required if name not in names]
        problems += [f"'{name}' is not an input" for name in names if name not in self._dtypes]
        if problems:
            raise self._refusal("; ".join(problems))

    def normalise_one(self, name: str, value: Any) -> Any:
        if name not in self._dtypes:
            raise self._refusal(f"'{name}' is not an input")
        dtype = self._dtypes[name]
        if dtype is None or isinstance(value, ort.SparseTensor | state.OrtValue):
            return value
        given, value = value, _read(name, value, dtype)
        if isinstance(value, ort.OrtValue):
            if self._wait_for_gpu and value is not given and (gpu := gpu_of(value)) != HOST:
                self._wait_for_gpu(gpu)
            found = ELEMENT_TYPES_BY_STRING.get(value.data_type())
            if found is not None and DTYPES[found] != dtype:
                raise _wrong_type(name, DTYPES[found], dtype)
            return value
        if value.dtype.newbyteorder("=") != dtype:
            raise _wrong_type(name, value.dtype, dtype)
        # onnxruntime would read swapped or unaligned bytes as they lie.
        return np.asarray(value, dtype) if value.flags.aligned else np.array(value, dtype)

    def explain(self, error: BaseException, feeds: Mapping[str, Any]) -> BaseException:
        """``optimize`` leaves it to an operator to check sizes that share a name. This adds the name."""
        first: dict[str, tuple[str, int]] = {}
        for arg in self._inputs if isinstance(error, InvalidArgument) and " shape" in str(error) else ():
            for dim, size in zip(arg.shape, _shape_of(feeds.get(arg.name)), strict=False):
                if isinstance(dim, str) and size != (seen := first.setdefault(dim, (arg.name, size)))[1]:
                    sizes = f"{seen[1]} in '{seen[0]}', and {size} in '{arg.name}'"
                    return InvalidArgument(f"{error}; the dimension '{dim}' is {sizes}")
        return error

    def _refusal(self, problem: str) -> InvalidArgument:
        return InvalidArgument(f"{problem} (the model's inputs: {', '.join(self._dtypes)})")


def _shape_of(value: Any) -> Sequence[int]:
    return value.shape() if isinstance(value, ort.OrtValue) else getattr(value, "shape", ())


def _wrong_type(name: str, found: np.dtype, expected: np.dtype) -> InvalidArgument:
    return InvalidArgument(f"input '{name}' has type {found.name}, expected {expected.name}")


def _read(name: str, value: Any, dtype: np.dtype) -> np.ndarray | ort.OrtValue:
    """Python's numbers and lists take the input's type. Whatever has a type of its own keeps it."""
    if isinstance(value, np.ndarray | ort.OrtValue):
        return value
    try:
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
            array = np.asarray(value, dtype)
            if not is_float(dtype) and not np.array_equal(array, value):
                raise ValueError("it holds other values")
            return array
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value, dtype)
        if hasattr(value, "__array__"):
            return np.asarray(value)
        raise TypeError(f"expected an array, not {type(value).__name__}")
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidArgument(f"input '{name}' cannot be read as {dtype.name}: {error}") from None


def _from_dlpack(tensor: Any, dtype: np.dtype) -> np.ndarray | ort.OrtValue:
    """numpy takes strided tensors, which onnxruntime refuses, but neither bfloat16 nor a device's."""
    kind, number = tensor.__dlpack_device__()
    if kind == _DLPACK_CPU and dtype != BFLOAT16:
        return np.from_dlpack(tensor)
    if kind != _DLPACK_CUDA:
        capsule = tensor.__dlpack__()
    else:
        # The producer makes the default stream wait for the work that fills the tensor. torch exports only
        # from its current device.
        torch = sys.modules.get("torch")
        with torch.cuda.device(number) if torch and torch.is_tensor(tensor) else contextlib.nullcontext():
            capsule = tensor.__dlpack__(stream=_DLPACK_DEFAULT_STREAM)
    return ort.OrtValue(state.OrtValue.from_dlpack(capsule))


def gpu_of(value: ort.OrtValue) -> int:
    """The number of the GPU that holds a tensor, or HOST."""
    kind, number = value._get_c_value().__dlpack_device__()
    return int(number) if kind == _DLPACK_CUDA else HOST


def for_keeping(value: Any) -> Any:
    """A normalised value in a form that onnxruntime can go on reading after the call that gave it."""
    if not isinstance(value, np.ndarray):
        return value
    return _to_ort_value(value) if value.dtype == BFLOAT16 else np.asarray(value, order="C")


def run_with_bfloat16(
    session: Any, names: Sequence[str], feeds: Mapping[str, Any], options: Any
) -> list[Any]:
    """``run`` of onnxruntime's native session, which knows bfloat16 only inside OrtValues."""
    if not any(arg.type == BFLOAT16_TYPE and arg.name in names for arg in session.outputs_meta):
        carried = {
            n: _to_ort_value(v) for n, v in feeds.items() if isinstance(v, np.ndarray) and v.dtype == BFLOAT16
        }
        return list(session.run(names, {**feeds, **carried}, options))
    values = {name: _to_ort_value(value) for name, value in feeds.items()}
    results = session.run_with_ort_values({n: v._get_c_value() for n, v in values.items()}, names, options)
    return [to_array(ort.OrtValue(result)) for result in results]


def _to_ort_value(value: Any) -> ort.OrtValue:
    if isinstance(value, ort.OrtValue):
        return value
    array = np.asarray(value, order="C")
    if array.dtype == BFLOAT16:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def to_array(value: ort.OrtValue) -> np.ndarray:
    """A copy of a tensor on the host."""
    if value.data_type() != BFLOAT16_TYPE:
        return np.array(value.numpy())
    array = np.empty(value.shape(), BFLOAT16)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
