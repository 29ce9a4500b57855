"""The onnxruntime-extensions ops through which the python backend calls the numpy kernels.

The extension shapes this design:

- Registering another op in a domain crashes the sessions that use it, and its library can be added
  to a SessionOptions only once. So one fixed set of ops is declared, once, in a private domain.
- Its ops have no optional or variadic inputs or outputs and no list attributes. So each op takes the
  same number of inputs, there is one op per list of output types, and the rest travels as JSON.
- An exception aborts the process. So errors come back as a token in one more output.
- A float16 or bfloat16 input aborts too. So those travel as float32.
"""

import functools
import itertools
import json
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnx_segops.kernels.dispatch import run
from onnx_segops.schemas import MOST_INPUTS, SIGNATURES, Signature
from onnx_segops.schemas.types import DTYPES, HALF

PRIVATE_DOMAIN = "ai.segops.python"
VARIADIC_GROUP = 8

# Callers that bypass the session's error handling never collect their errors.
_MOST_PENDING = 1024
_pending: dict[int, BaseException] = {}
_tokens = itertools.count(1)
_lock = threading.Lock()


def carrier(element_type: int) -> int:
    """The type in which a tensor crosses into and out of Python."""
    return TensorProto.FLOAT if element_type in HALF else element_type


def output_count(signature: Signature) -> int:
    """The outputs of one call, without the token. More variadic ones take more calls."""
    return VARIADIC_GROUP if signature.outputs[-1].variadic else len(signature.outputs)


def op_name(output_types: Sequence[int]) -> str:
    return "_".join(["Call", *(str(carrier(element_type)) for element_type in output_types)])


def take_error(token: int) -> BaseException | None:
    with _lock:
        return _pending.pop(token, None)


@functools.cache
def extensions_library() -> str:
    """Declares the ops, and returns the library that serves them."""
    import onnxruntime_extensions as extensions  # Slow: it imports torch if that is installed.

    for types in sorted({types for signature in SIGNATURES.values() for types in _output_types(signature)}):
        extensions.onnx_op(
            op_type=f"{PRIVATE_DOMAIN}::{op_name(types)}",
            inputs=[TensorProto.UNDEFINED] * MOST_INPUTS,
            outputs=[*types, TensorProto.INT64],
            attrs=["call"],
        )(functools.partial(_call, [DTYPES[element_type] for element_type in types]))
    return str(extensions.get_library_path())


def _output_types(signature: Signature) -> set[tuple[int, ...]]:
    variables = [signature.output(position).type for position in range(output_count(signature))]
    distinct = list(dict.fromkeys(variables))
    return {
        tuple(carrier(choice[distinct.index(variable)]) for variable in variables)
        for choice in itertools.product(*(variable.types for variable in distinct))
    }


class _Result:
    """The extension reads ``result.flatten().tolist()``, and takes an array there at 600 times the speed.

    It copies the array's memory as it lies, so that must be contiguous and of the declared type.
    """

    def __init__(self, array: np.ndarray, dtype: np.dtype) -> None:
        self.shape = array.shape
        self._flat = np.ascontiguousarray(array, dtype).reshape(-1)

    def flatten(self) -> "_Result":
        return self

    def tolist(self) -> np.ndarray:
        return self._flat


_parse = functools.lru_cache(maxsize=4096)(json.loads)


def _call(dtypes: list[np.dtype], *arrays: np.ndarray, call: str) -> tuple[_Result, ...]:
    token = 0
    try:
        results = [
            _Result(array, dtype) for array, dtype in zip(_run(_parse(call), arrays), dtypes, strict=False)
        ]
    except BaseException as error:
        results = []
        with _lock:
            token = next(_tokens)
            _pending[token] = error.with_traceback(None)
            _pending.pop(token - _MOST_PENDING, None)
    unused = [_Result(np.empty(0), dtype) for dtype in dtypes[len(results) :]]
    return (*results, *unused, _Result(np.array(token), np.dtype(np.int64)))


def _run(call: dict[str, Any], arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    inputs = [
        None if element_type is None else array.astype(DTYPES[element_type], copy=False)
        for array, element_type in zip(arrays, call["types"], strict=False)
    ]
    results = run(SIGNATURES[call["op"]], inputs, call["attrs"], call["label"], call["limit"], call["end"])
    return results[call["start"] : call["end"]]
