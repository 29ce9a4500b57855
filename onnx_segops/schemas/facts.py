"""What is known about a tensor: everything at run time, often less from the graph alone."""

from __future__ import annotations

import itertools
import secrets
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.types import ELEMENT_TYPES, UNKNOWN

Dim = int | str | None
Shape = tuple[Dim, ...]

FRESH_PREFIX = "segops_"
_fresh_counter = itertools.count()


@dataclass(frozen=True)
class Fact:
    """A tensor's element type, shape and contents, each as far as it is known.

    ``symbols`` holds the contents of a small integer tensor computed from other tensors' shapes.
    """

    element_type: int = UNKNOWN
    shape: Shape | None = None
    value: np.ndarray | None = None
    symbols: Shape | None = None

    @classmethod
    def of_array(cls, array: np.ndarray) -> Fact:
        return cls(ELEMENT_TYPES[array.dtype], array.shape, array)

    @classmethod
    def of_type(cls, proto: onnx.TypeProto) -> Fact:
        tensor = proto.tensor_type
        return cls(tensor.elem_type, shape_of(tensor.shape) if tensor.HasField("shape") else None)

    def dim(self, axis: int) -> Dim:
        return None if self.shape is None else self.shape[axis]

    def with_leading(self, *leading: Dim, replacing: int = 1) -> Shape | None:
        """This shape with other dimensions in place of its first ``replacing`` ones."""
        return None if self.shape is None else (*leading, *self.shape[replacing:])


def shape_of(proto: onnx.TensorShapeProto) -> Shape:
    """Some exporters write -1 for an unknown dimension; it reads as unknown."""
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in proto.dim
    )


def fresh() -> str:
    """A symbol for a data-dependent size.

    onnxruntime reuses a buffer for tensors whose symbols match, so it must also differ from the
    symbols that another process saved in the model.
    """
    return f"{FRESH_PREFIX}{secrets.token_hex(4)}_{next(_fresh_counter)}"


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are known to be unequal."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def better_known(a: Dim, b: Dim) -> Dim:
    """The more informative of two dimensions that must be equal."""
    return b if a is None or (isinstance(b, int) and not isinstance(a, int)) else a


def format_shape(shape: Shape) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def require_shape(name: str, fact: Fact, expected: Shape | None, why: str) -> None:
    if fact.shape is None or expected is None:
        return
    if len(fact.shape) != len(expected) or any(map(differ, fact.shape, expected)):
        raise InvalidInputError(
            f"{name} has shape {format_shape(fact.shape)}, expected {format_shape(expected)} ({why})"
        )


def require_all(name: str, values: np.ndarray, good: np.ndarray, expected: str) -> None:
    """Refuses the first element of ``values`` that is not ``good``."""
    if not good.all():
        position = np.unravel_index(np.argmin(good), good.shape)
        where = format_shape(tuple(map(int, position))) if position else ""
        value = values[position]
        shown = f"{value:g}" if values.dtype.kind == "f" else value
        raise InvalidInputError(f"{name}{where} is {shown}, expected {expected}")
