"""One node, as the readers of operators see it: its inputs as terms, and the shape of its rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands, optional
from onnx_segops.passes.fusion.terms import LARGEST_EDGE_MATRIX, LARGEST_MATRIX, Obstacle, Term, Terms
from onnx_segops.passes.patterns.scatters import OURS
from onnx_segops.schemas.ops.message_passing import T
from onnx_segops.schemas.program import MOST_AXES, WIDEST
from onnx_segops.schemas.types import DTYPES, type_name

_LARGEST_CONSTANT = 1 << 20
Dims = tuple[int, ...]


def row_dims(facts: Facts, value: ir.Value) -> Dims:
    """The shape of a row, if a program can hold one."""
    tensor = facts[value]
    if tensor.element_type not in (*T.types, TensorProto.BOOL):
        raise Obstacle(f"programs do not take {type_name(tensor.element_type)}")
    dims = tuple(dim for dim in (tensor.shape or ())[1:] if isinstance(dim, int))
    if not tensor.shape or len(dims) != len(tensor.shape) - 1:
        raise Obstacle("the shape of its rows is not fixed; declare the sizes of the inputs' other axes")
    if not 0 < math.prod(dims) <= WIDEST or len(dims) > MOST_AXES:
        raise Obstacle(f"its rows do not have 1 to {WIDEST} elements, on at most {MOST_AXES} axes")
    return dims


def constant(facts: Facts, value: ir.Value | None, steps: int = 4) -> np.ndarray | None:
    """The elements of a constant, also if it is reshaped, transposed or cast."""
    if (
        value is None
        or not isinstance(size := (tensor := facts[value]).size, int)
        or size > _LARGEST_CONSTANT
    ):
        return None
    array = facts[facts.flat(value)].integers
    if array is None and steps and (node := facts.made_by(facts.flat(value), "Transpose", *CASTS)):
        array = constant(facts, operands(node)[0], steps - 1)
        if array is not None and node.op_type == "Transpose":
            array = array.transpose(attribute(node, "perm"))
    if array is None and tensor.fill is not None:
        array = np.full(size, tensor.fill)
    if array is None or tensor.element_type not in DTYPES:
        return None
    with np.errstate(all="ignore"):
        return array.astype(DTYPES[tensor.element_type]).reshape(tensor.shape)  # type: ignore[arg-type]


@dataclass
class Reading:
    """``rows_of`` gives the term of a tensor's rows, and ``depth_of`` the depth of any tensor.

    ``is_per_edge`` says that the node's rows end in a scatter, which has them all checked against its index.
    ``may_stretch`` is set once an input is read that may have one row for all.
    """

    node: ir.Node
    facts: Facts
    terms: Terms
    opset: int
    is_per_edge: bool
    rows_of: Callable[[ir.Value], Term]
    depth_of: Callable[[ir.Value], int]
    may_stretch: bool = False

    def __post_init__(self) -> None:
        is_on_edges = self.is_per_edge and self.node.op_type not in OURS
        self.terms.largest_matrix = LARGEST_EDGE_MATRIX if is_on_edges else LARGEST_MATRIX

    @property
    def dims(self) -> Dims:
        return row_dims(self.facts, self.node.outputs[0])

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def rows(self, position: int = 0) -> tuple[Term, Dims]:
        """An input that has a row for each of the result's."""
        value = operands(self.node)[position]
        dims = row_dims(self.facts, value)
        self._check_rows(value)
        return self.rows_of(value), dims

    def broadcast(self, value: ir.Value, dims: Dims | None = None) -> Term:
        """An input as it is broadcast to the result's rows, or a single column that stands for them all."""
        dims, tensor = self.dims if dims is None else dims, self.facts[value]
        if tensor.shape is None:
            raise Obstacle("the rank of an input is not known")
        has_rows = tensor.rank == len(dims) + 1 and tensor.rows != 1
        if has_rows:
            self._check_rows(value)
        if tensor.fill is not None:
            return self.terms.constant(tensor.fill)
        if has_rows:
            return self.stretched(self.rows_of(value), row_dims(self.facts, value), dims)
        if (array := constant(self.facts, value)) is not None:
            pairs = zip(array.shape[::-1], (1, *dims)[::-1], strict=False)
            if array.ndim > len(dims) + 1 or any(given not in (1, wanted) for given, wanted in pairs):
                raise Obstacle("its shapes do not fit")
            return self.terms.constant(np.broadcast_to(array, (1, *dims)))
        if not isinstance(tensor.size, int):
            raise Obstacle("the size of an input is not fixed")
        return self.terms.shared(value, () if tensor.size == 1 else dims, self.depth_of(value))

    def stretched(self, term: Term, given: Dims, dims: Dims) -> Term:
        return term if term.width == 1 else self.terms.columns(term, np.broadcast_to(positions(given), dims))

    def constant(self, position: int, what: str) -> np.ndarray:
        if (array := constant(self.facts, optional(self.node, position))) is None:
            raise Obstacle(
                f"its {what} is not a constant of at most {_LARGEST_CONSTANT:,} elements in the model"
            )
        return array

    def axis(self, given: int, dims: Dims) -> int:
        """Counted within a row."""
        if given % (len(dims) + 1) == 0:
            raise Obstacle("it works across rows")
        return given % (len(dims) + 1) - 1

    def _check_rows(self, value: ir.Value) -> None:
        given, wanted = self.facts[value].rows, self.facts[self.node.outputs[0]].rows
        if self.facts.declared.are_named_alike(given, wanted):
            return
        if not (self.is_per_edge and len(self.node.inputs) > 1 and self.node.op_type in _BROADCASTING):
            raise Obstacle("it is not known to give a row for each row that it takes")
        self.may_stretch |= self.node.op_type != "Concat"


_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Where", "Concat", "MatMul", "Einsum")


def positions(dims: Dims) -> np.ndarray:
    """Each element's column."""
    return np.arange(math.prod(dims)).reshape(dims)
