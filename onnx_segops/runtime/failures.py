"""Gives onnxruntime's errors the same type and text on every backend."""

import re
from collections.abc import Callable

from onnxruntime.capi import onnxruntime_pybind11_state as state

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph import assumptions
from onnx_segops.schemas import DOMAIN

OriginalError = Callable[[str], BaseException | None]

_OURS = re.compile(rf"{re.escape(DOMAIN)}\.\w+ node .*|session config entry segops\..*", re.DOTALL)
_PREFIX = re.compile(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ")
_OUT_OF_MEMORY = re.compile("out of memory|Failed to allocate memory|bad_alloc|Cannot allocate memory")
_SOURCE_LINE = re.compile(r"\S+\.(?:cc|h):\d+ .*\) (?=Failed to allocate)")
_REFUSAL = re.compile(
    ", expected |sums? to more than| is too large: |cannot be captured"
    "| is missing|: program |, and its program | reads (row )?[$0-9]|cover every edge"
)
_ASSUMPTION = re.compile(f"({assumptions.PREFIX}.*?){re.escape(assumptions.SUFFIX)}", re.DOTALL)
_FAILED_COPY = re.compile("must be a contiguous array for (input '.*')")


class InvalidArgument(InvalidInputError, state.InvalidArgument):
    """Also onnxruntime's own exception, for programs that were written against its session."""


class InvalidGraph(InvalidModelError, state.InvalidGraph):
    """Likewise."""


def translate(error: Exception, original_error: OriginalError) -> BaseException:
    """The exception to raise in place of ``error``, or ``error`` itself."""
    if isinstance(error, InvalidInputError):
        return error
    message = str(error)
    if (original := original_error(message)) is not None:
        return InvalidArgument(str(original)) if isinstance(original, InvalidInputError) else original
    if copy := _FAILED_COPY.search(message):
        return MemoryError(f"out of memory: cannot make a contiguous copy of {copy[1]}")
    if broken := _ASSUMPTION.search(message):
        return InvalidArgument(f"{broken[1]}, and these inputs break that")
    ours = _OURS.search(message)
    text = ours[0].strip() if ours else _PREFIX.sub("", message).strip()
    if isinstance(error, state.InvalidArgument):
        return InvalidArgument(text)
    if isinstance(error, state.InvalidGraph):
        return InvalidGraph(text)
    if _OUT_OF_MEMORY.search(message) and not isinstance(error, MemoryError):
        return MemoryError(_SOURCE_LINE.sub("out of memory: ", text))
    # Errors at kernel creation, and those of a run with a binding, arrive under a general code.
    return InvalidArgument(text) if ours and _REFUSAL.search(text) else error
