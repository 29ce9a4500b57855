"""Runs a kernel behind its operator's checks, so that bodies see only valid calls with something to write."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from onnx_segops.errors import InvalidInputError
from onnx_segops.kernels.limits import OUTPUT_LIMIT, check_output_size, out_of_memory
from onnx_segops.schemas import DOMAIN, Signature
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.signature import Input, TypeVariable, one_of_types
from onnx_segops.schemas.types import DTYPES, ELEMENT_TYPES, is_float

Result = TypeVar("Result")

_bodies: dict[str, Callable[..., Any]] = {}


def kernel(signature: Signature) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Registers an operator's numpy body and returns the public, checked function.

    The body takes the inputs in order, and by keyword the attributes and the signature's ``output_flags``.
    """

    def decorate(body: Callable[..., Result]) -> Callable[..., Result]:
        _bodies[signature.name] = body
        parameters = inspect.signature(body)

        @functools.wraps(body)
        def checked(*args: Any, **kwargs: Any) -> Result:
            bound = parameters.bind(*args, **kwargs)
            bound.apply_defaults()
            attrs = {name: v for name, v in bound.kwargs.items() if name not in signature.output_flags}
            wanted = signature.returning(bound.kwargs).outputs
            results = run(signature, bound.args, attrs, kept=None if wanted[-1].variadic else len(wanted))
            return cast(Result, results if len(wanted) > 1 or wanted[-1].variadic else results[0])

        return checked

    return decorate


def run(
    signature: Signature,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    label: str | None = None,
    limit: int | None = None,
    kept: int | None = None,
) -> tuple[np.ndarray, ...]:
    """The outputs of one call.

    ``label`` names the node in errors. ``limit`` caps the bytes of each output. Only the first ``kept``
    are checked and returned.
    """
    label = label or f"{DOMAIN}.{signature.name}"
    try:
        parsed = signature.parse_attributes(attrs)
        arrays = _as_arrays(signature, inputs)
        given = [None if a is None else Fact.of_array(a) for a in arrays]
        facts = signature.infer(given, parsed, None if signature.outputs[-1].variadic else kept)[:kept]
        outputs = [(cast(tuple[int, ...], fact.shape), DTYPES[fact.element_type]) for fact in facts]
        for position, (shape, dtype) in enumerate(outputs):
            if all(isinstance(dim, int) for dim in shape):
                check_output_size(signature.output(position).name, shape, dtype.itemsize, limit)
        OUTPUT_LIMIT.set(limit)
        # Empty tensors can have more rows than a body could list.
        if all(0 in shape for shape, _ in outputs):
            return tuple(np.empty(shape, dtype) for shape, dtype in outputs)
        flags = {flag: position < len(outputs) for flag, position in signature.output_flags.items()}
        with np.errstate(all="ignore"):  # inf, NaN and wrapped integers are defined results.
            results = _bodies[signature.name](*arrays, **parsed, **flags)
    except InvalidInputError as error:
        raise InvalidInputError(f"{label}: {error}") from None
    except MemoryError as error:
        raise out_of_memory(label, error) from None
    return results[:kept] if isinstance(results, tuple) else (results,)


def _as_arrays(signature: Signature, inputs: Sequence[Any]) -> list[np.ndarray | None]:
    dtypes: dict[TypeVariable, np.dtype] = {}
    arrays: list[np.ndarray | None] = []
    for spec, given in zip(signature.inputs_for(len(inputs)), inputs, strict=False):
        array = None if given is None else as_array(spec, given, dtypes.get(spec.type))
        if array is not None:
            dtypes.setdefault(spec.type, array.dtype)
        arrays.append(array)
    return arrays


def as_array(spec: Input, given: Any, dtype: np.dtype | None) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InvalidInputError(f"{spec.name} is not a rectangular array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype not in ELEMENT_TYPES:
        raise InvalidInputError(
            f"{spec.name} has type {array.dtype}, expected {one_of_types(spec.type.types)}"
        )
    if dtype is None and not spec.type.is_data:
        dtype = DTYPES[spec.type.types[-1]]
    if dtype is None or hasattr(given, "dtype"):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    # A value that does not survive keeps its own type, and the signature then refuses it.
    return converted if is_float(dtype) or (converted == array).all() else array
