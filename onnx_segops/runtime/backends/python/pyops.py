"""The onnxruntime-extensions ops through which the python backend calls the numpy kernels.

The extension shapes this design:

- Registering another op in a domain crashes the sessions that use it, and its library can be added
  to a SessionOptions only once. So one fixed set of ops is declared, once, in a private domain.
- Its ops have no optional or variadic inputs or outputs and no list attributes. So each op takes the
  same number of inputs, there is one op per list of output types, and the rest travels as JSON. A
  variadic input travels as its shapes, and its elements joined by type.
- An exception aborts the process. So errors come back as a token in one more output.
- A float16 or bfloat16 input aborts too. So those travel as float32.
- So does a failure to copy an input or a result. So a small op first sees whether the inputs can be
  copied, and each call whether its results can.
"""

import functools
import itertools
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.kernels.dispatch import run
from onnx_segops.kernels.limits import out_of_memory
from onnx_segops.runtime import lifetime
from onnx_segops.runtime.backends.python.guards import require_memory
from onnx_segops.schemas import SIGNATURES, Signature
from onnx_segops.schemas.signature import TypeVariable
from onnx_segops.schemas.types import DTYPES, HALF

PRIVATE_DOMAIN = "ai.segops.python"
VARIADIC_GROUP = 8
ADMIT = "Admit"
# Ends each shape in the list that ADMIT is given.
END_OF_SHAPE = -1

# Callers that bypass the session's error handling never collect their errors.
_MOST_PENDING = 1024
_pending: dict[int, BaseException] = {}
_tokens = itertools.count(1)

Body = Callable[[dict[str, Any], Sequence[np.ndarray]], Sequence[np.ndarray]]


def carrier(element_type: int) -> int:
    """The type in which a tensor crosses into and out of Python."""
    return TensorProto.FLOAT if element_type in HALF else element_type


@functools.cache
def input_count() -> int:
    """The inputs of every call, without the one that it waits for."""
    return max(
        len(s.inputs) + (len(set(map(carrier, s.inputs[-1].type.types))) if s.inputs[-1].variadic else 0)
        for s in SIGNATURES.values()
    )


def output_variables(signature: Signature, start: int = 0) -> list[TypeVariable]:
    """The outputs of one call, without the token. More variadic ones take more calls, from ``start``."""
    count = VARIADIC_GROUP if signature.outputs[-1].variadic else len(signature.outputs)
    return [signature.output(start + k).type for k in range(count)]


def op_name(output_types: Sequence[int]) -> str:
    return "_".join(["Call", *(str(carrier(element_type)) for element_type in output_types)])


def take_error(token: int) -> BaseException | None:
    return _pending.pop(token, None)


def _import_extensions() -> Any:
    """Slow: it imports torch if that is installed.

    It also sets a variable that would give every later child process the slow, pure-Python protobuf.
    """
    variable = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
    before = os.environ.get(variable)
    try:
        import onnxruntime_extensions
    finally:
        os.environ.pop(variable, None)
        if before is not None:
            os.environ[variable] = before
    return onnxruntime_extensions


@functools.cache
def extensions_library() -> str:
    """Declares the ops, and returns the library that serves them."""
    extensions = _import_extensions()

    def declare(name: str, inputs: int, outputs: Sequence[int], body: Body) -> None:
        extensions.onnx_op(
            op_type=f"{PRIVATE_DOMAIN}::{name}",
            inputs=[TensorProto.UNDEFINED] * inputs,
            outputs=[*outputs, TensorProto.INT64],
            attrs=["call"],
        )(functools.partial(_call, body, [DTYPES[element_type] for element_type in outputs]))

    declare(ADMIT, 2, [], _admit)
    for types in sorted({types for signature in SIGNATURES.values() for types in _output_types(signature)}):
        declare(op_name(types), input_count() + 1, types, _run)
    lifetime.wait_at_exit()  # The extension's own exit handler frees what its ops call.
    return str(extensions.get_library_path())


def _output_types(signature: Signature) -> Iterator[tuple[int, ...]]:
    for start in (0, VARIADIC_GROUP) if signature.outputs[-1].variadic else (0,):
        variables = output_variables(signature, start)
        distinct = list(dict.fromkeys(variables))
        for choice in itertools.product(*(variable.types for variable in distinct)):
            yield tuple(carrier(choice[distinct.index(variable)]) for variable in variables)


class _Result:
    """The extension reads ``result.flatten().tolist()``, and takes an array there at 600 times the speed.

    It copies the array's memory as it lies, so that must be contiguous and of the declared type.
    """

    def __init__(self, array: np.ndarray, dtype: np.dtype) -> None:
        self.shape = array.shape
        self._flat = np.ascontiguousarray(array, dtype).reshape(-1)
        self.nbytes = self._flat.nbytes

    def flatten(self) -> "_Result":
        return self

    def tolist(self) -> np.ndarray:
        return self._flat


_parse = functools.lru_cache(maxsize=4096)(json.loads)


def _call(body: Body, dtypes: list[np.dtype], *arrays: np.ndarray, call: str) -> tuple[_Result, ...]:
    token = 0
    try:
        results = _results(body, dtypes, _parse(call), arrays)
    except BaseException as error:
        results, token = [], next(_tokens)
        error.__context__ = None  # Its frames would keep the inputs alive.
        _pending[token] = error.with_traceback(None)
        _pending.pop(token - _MOST_PENDING, None)
    unused = [_Result(np.empty(0), dtype) for dtype in dtypes[len(results) :]]
    return (*results, *unused, _Result(np.array(token), np.dtype(np.int64)))


def _results(
    body: Body, dtypes: list[np.dtype], call: dict[str, Any], arrays: Sequence[np.ndarray]
) -> list[_Result]:
    try:
        results = [_Result(array, dtype) for array, dtype in zip(body(call, arrays), dtypes, strict=False)]
        if results:
            require_memory(sum(result.nbytes for result in results), "a copy of the outputs")
    except MemoryError as error:
        raise error if str(error).startswith(call["label"]) else out_of_memory(call["label"], error) from None
    return results


def _admit(call: dict[str, Any], arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Refuses inputs that the extension could not make into arrays, given their shapes."""
    shapes, size, types = _shapes(arrays[0]), 0, call["types"]
    for spec, element_type in zip(SIGNATURES[call["op"]].inputs_for(len(types)), types, strict=False):
        if element_type is None:
            continue
        shape, dtype = next(shapes), DTYPES[carrier(element_type)]
        try:
            np.empty(shape if 0 in shape else [0] * len(shape), dtype)
        except ValueError as error:
            raise InvalidInputError(
                f"{call['label']}: {spec.name} has shape {shape}, expected one that numpy can hold: {error}"
            ) from None
        size += math.prod(shape) * dtype.itemsize
    require_memory(size, "a copy of the inputs")
    return ()


def _shapes(joined: np.ndarray) -> Iterator[list[int]]:
    dims = iter(joined.tolist())
    while True:
        yield list(iter(dims.__next__, END_OF_SHAPE))


def _separated(types: Sequence[int], shapes: np.ndarray, *joined: np.ndarray) -> Iterator[np.ndarray]:
    """The tensors of a variadic input, from their shapes and one flat array per type."""
    left = dict(zip(dict.fromkeys(map(carrier, types)), joined, strict=False))
    for element_type, shape in zip(map(carrier, types), _shapes(shapes), strict=False):
        elements, left[element_type] = np.split(left[element_type], [math.prod(shape)])
        yield elements.reshape(shape)


def _run(call: dict[str, Any], arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    signature = SIGNATURES[call["op"]]
    if signature.inputs[-1].variadic:
        fixed = len(signature.inputs) - 1
        arrays = [*arrays[:fixed], *_separated(call["types"][fixed:], *arrays[fixed:])]
    inputs = [
        None if element_type is None else array.astype(DTYPES[element_type], copy=False)
        for array, element_type in zip(arrays, call["types"], strict=False)
    ]
    results = run(signature, inputs, call["attrs"], call["label"], call["limit"], call["end"])
    return results[call["start"] :]
