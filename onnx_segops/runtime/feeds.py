"""Carries the arrays that onnxruntime's Python interface refuses or misreads."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.runtime.type_probe import ELEMENT_TYPES_BY_STRING
from onnx_segops.schemas.types import DTYPES, is_float, tensor_type_string

BFLOAT16 = DTYPES[TensorProto.BFLOAT16]
BFLOAT16_TYPE = tensor_type_string(TensorProto.BFLOAT16)


class Feeds:
    """Checks and normalises the feeds of one session."""

    def __init__(self, inputs: Sequence[Any], overridable: Sequence[Any]) -> None:
        self._required = [arg.name for arg in inputs if not arg.type.startswith("optional")]
        self._dtypes = {
            arg.name: DTYPES.get(ELEMENT_TYPES_BY_STRING.get(arg.type, 0)) for arg in (*inputs, *overridable)
        }
        self._plain = {name: self._dtypes[name] for name in self._required}

    def are_plain(self, feeds: Mapping[str, Any]) -> bool:
        """Whether these are just the required arrays, each of its declared type: the fast, usual case."""
        try:
            for name, dtype in self._plain.items():
                if feeds[name].dtype is not dtype:
                    return False
        except (KeyError, AttributeError):
            return False
        return len(feeds) == len(self._plain)

    def normalise(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        unknown = [name for name in feeds if name not in self._dtypes]
        missing = [name for name in self._required if name not in feeds]
        if unknown or missing:
            problems = [f"input '{name}' is missing" for name in missing]
            problems += [f"'{name}' is not an input" for name in unknown]
            raise InvalidInputError(f"{'; '.join(problems)} (the model's inputs: {', '.join(self._dtypes)})")
        return {name: _normalise(name, value, self._dtypes[name]) for name, value in feeds.items()}


def _normalise(name: str, value: Any, dtype: np.dtype | None) -> Any:
    if dtype is None:
        return value
    if isinstance(value, list | tuple | int | float):
        try:
            array = np.asarray(value, dtype)
            if not is_float(dtype) and not np.array_equal(array, value):
                raise ValueError("it holds other values")
            return array
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidInputError(f"input '{name}' cannot be read as {dtype.name}: {error}") from None
    if not isinstance(value, np.ndarray | np.generic):
        is_tensor = hasattr(value, "__dlpack__") and not isinstance(value, ort.OrtValue)
        return ort.OrtValue.from_dlpack(value) if is_tensor else value
    if value.dtype.newbyteorder("=") != dtype:
        raise InvalidInputError(f"input '{name}' has type {value.dtype.name}, expected {dtype.name}")
    return np.asarray(value, dtype)  # onnxruntime would read swapped bytes as they lie.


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
    return [_from_ort_value(ort.OrtValue(result)) for result in results]


def _to_ort_value(value: Any) -> ort.OrtValue:
    if isinstance(value, ort.OrtValue):
        return value
    array = np.asarray(value, order="C")
    if array.dtype == BFLOAT16:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _from_ort_value(value: ort.OrtValue) -> np.ndarray:
    if value.data_type() != BFLOAT16_TYPE:
        return np.array(value.numpy())
    array = np.empty(value.shape(), BFLOAT16)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
