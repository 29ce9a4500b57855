"""Types, symbolic shapes and equalities of a model's tensors, worked out on demand.

Everything follows from the graph's inputs and constants. Declared shapes are read only where nothing can be
derived, and only as far as they are trusted.
"""

import contextlib
import dataclasses
import math
import operator
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.assumptions import held_back
from onnx_segops.passes.analysis import contents, shapes
from onnx_segops.passes.analysis.agreement import agreed_axes
from onnx_segops.passes.analysis.declarations import Declarations, Trust
from onnx_segops.passes.analysis.inference import Inferred, infer
from onnx_segops.passes.analysis.nodes import (
    RESHAPES,
    attribute,
    branch,
    is_gone,
    kind,
    operands,
    optional,
    subgraphs,
)
from onnx_segops.passes.analysis.scopes import ScopedIndex, Scopes
from onnx_segops.passes.analysis.sizes import Size, unknown
from onnx_segops.passes.analysis.tensor import LONGEST_CONTENT, Tensor
from onnx_segops.schemas.types import INDEX, INT64_MAX, UNKNOWN

_NEVER_SHARED = ("", "Bernoulli", "Constant", "Dropout", "Fetch", "Multinomial")
_TENSORS = (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS)
# Several times what the longest idiom takes, and well within Python's limit on recursion.
_REACH = 500
# The key in the ``meta`` of a node that holds the Trust to which its result's declaration has been checked.
PROVEN = "segops.proven"
# The key that holds the size which a rewrite wrote the node to compute.
COMPUTES = "segops.computes"


class TooFar(Exception):
    """A match has looked at more nodes than any idiom has."""


@dataclasses.dataclass(frozen=True)
class SizeSource:
    """Where a size can be read at run time: an axis of ``value``, or else one of its elements."""

    value: ir.Value
    position: int
    is_axis: bool


@dataclasses.dataclass
class _Derived:
    """What was worked out for a node, and from what."""

    graph: ir.Graph | None
    inputs: shapes.Inputs
    key: Hashable
    outputs: Sequence[Tensor] = ()

    def holds_for(self, node: ir.Node, inputs: shapes.Inputs) -> bool:
        is_unmoved = node.graph is self.graph and not _has_subgraphs(node)
        return is_unmoved and all(map(operator.is_, inputs, self.inputs))


class Facts:
    """``facts[value]`` describes a tensor. It stays right while nodes are replaced by equal ones."""

    def __init__(self, model: ir.Model, trust: Trust = Trust.NOTHING) -> None:
        self._model, self.declared = model, Declarations(model.graph, trust)
        self.refused: set[ir.Node] = set()  # By onnx's inference, given what is known here.
        self._derived: dict[ir.Node, _Derived] = {}
        self._given: dict[ir.Value, Tensor] = {}
        self._answers: dict[Hashable, Any] = {}
        self._steps_left = math.inf
        self.update()

    def update(self) -> None:
        """Takes in the edits so far. What follows from unchanged tensors alone is not worked out again."""
        self.scopes = Scopes(self._model)
        self._tensors: dict[ir.Value, Tensor] = {}
        self._waiting = {graph: deque(graph) for graph in self._model.graphs()}
        self._equals = ScopedIndex[ir.Node](self.scopes)
        self._size_sources = ScopedIndex[SizeSource](self.scopes)
        self._order_seen: dict[Size, int] = {}

    def __getitem__(self, value: ir.Value) -> Tensor:
        node = value.producer()
        if node is None and value not in self._tensors:
            tensor = self._given.get(value) or self._source(value)
            if value.graph is self._model.graph:  # A Loop's inputs depend on the graph around it.
                self._given[value] = tensor
            self._record(value, tensor)
        elif node is not None and value not in self._tensors:
            # In order, so that the first of several equal tensors is the one that stands for them all.
            is_waiting = self.scopes.covers(node) and not is_gone(node)
            waiting = self._waiting[node.graph] if is_waiting else deque([node])  # type: ignore[index]
            while value not in self._tensors:
                if not is_gone(earlier := waiting.popleft()) or earlier is node:
                    self._evaluate(earlier)
        return self._tensors[value]

    def add(self, nodes: Sequence[ir.Node], replaced: ir.Node) -> None:
        """Takes in new nodes at once: on demand, a chain of replacements would be followed recursively."""
        self.scopes.add(nodes, replaced)
        for node in nodes:
            self[node.outputs[0]]

    @contextlib.contextmanager
    def within_reach(self) -> Iterator[None]:
        """Bounds the time and the depth of one match: ``made_by`` raises TooFar if it is called too often."""
        self._steps_left = _REACH
        try:
            yield
        finally:
            self._steps_left = math.inf

    def same(self, value: ir.Value) -> ir.Value:
        """The first tensor that equals this one."""
        return _unless_removed(self[value].same, value)

    def flat(self, value: ir.Value) -> ir.Value:
        """The first tensor with these elements in this order."""
        return _unless_removed(self[value].flat, value)

    def are_equal(self, a: ir.Value, b: ir.Value) -> bool:
        """Whether two tensors have the same shape and values on every run."""
        if self.same(a) is self.same(b):
            return True
        arrays = [self[value].array for value in (a, b)]
        return arrays[0] is not None and arrays[1] is not None and np.array_equal(arrays[0], arrays[1])

    def made_by(self, value: ir.Value | None, *kinds: str) -> ir.Node | None:
        """The node that really computes the value, if it is of one of these kinds."""
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooFar
        return self._maker(value, *kinds)

    def _maker(self, value: ir.Value | None, *kinds: str) -> ir.Node | None:
        node = None if value is None else self.same(value).producer()
        return node if kind(node) in kinds else None

    def ints(self, node: ir.Node, position: int, name: str) -> list[int] | None:
        """A list that is an input in newer opsets and an attribute in older ones."""
        given = optional(node, position)
        return self[given].ints if given is not None else list(attribute(node, name, ())) or None

    def source_of(self, size: Size, reader: ir.Node) -> SizeSource | None:
        """The first place that the node can read the size from."""
        return self._size_sources.first(size, reader)

    def order_seen(self, size: Size) -> int:
        """Orders sizes as they were met, so that a model is always rewritten to the same bytes."""
        return self._order_seen.get(size, -1)

    def _source(self, value: ir.Value) -> Tensor:
        """An initializer or an input. An initializer that is also an input can be overridden."""
        if value.const_value is not None and (not value.is_graph_input() or self._model.ir_version < 4):
            is_sparse = value.const_value.dtype == UNKNOWN  # See conversion.py.
            return Tensor(value, value) if is_sparse else _constant(value, value.const_value)
        element_type, shape = self.declared.of(value)
        owner = self.scopes.owner(value.graph)
        if owner is not None and kind(owner) == "Loop" and value.is_graph_input():
            position = list(attribute(owner, "body").inputs).index(value)
            if position == 0:  # Exporters declare it with rank 0 or 1.
                return Tensor(value, value, TensorProto.INT64, () if not shape else (1,), (unknown(value),))
            if (start := optional(owner, position)) is not None and element_type == UNKNOWN:
                element_type = self[start].element_type
                # A counter is the one carried value whose rank exporters leave out.
                shape = [] if self[start].shape == () and _only_counts(value, position) else shape
        return _described(value, element_type, shape)

    def _evaluate(self, node: ir.Node) -> None:
        inputs = [None if value is None else self[value] for value in node.inputs]
        if kind(node) == "If" and (condition := self[operands(node)[0]].ints):
            for value in node.outputs:  # So that a chain of Ifs, each decided by the last, takes one pass.
                taken = self[branch(node, value, bool(condition[0]))]
                self._record(value, dataclasses.replace(taken, same=value, flat=value, computed_fill=None))
            return
        derived = self._derived.get(node)
        if derived is None or not derived.holds_for(node, inputs):
            derived = self._derived[node] = _Derived(node.graph, inputs, self._key(node))
        key = derived.key if self.scopes.covers(node) else None
        if key is not None and (original := self._equals.first(key, node)) is not None:
            for value, equal in zip(node.outputs, original.outputs, strict=True):
                self._tensors[value] = self[equal]
            return
        if key is not None:
            self._equals.file(key, node.outputs[0], node)
        derived.outputs = derived.outputs or self._derive(node, inputs)
        for value, tensor in zip(node.outputs, derived.outputs, strict=True):
            self._record(value, tensor)

    def _derive(self, node: ir.Node, inputs: shapes.Inputs) -> list[Tensor]:
        if kind(node) == "Constant" and (tensor := _constant_of(node)) is not None:
            return [_constant(node.outputs[0], tensor)]
        if held_back(node) and (given := inputs[0]) and given.shape is not None and PROVEN not in node.meta:
            return [Tensor(node.outputs[0], node.outputs[0], given.element_type, given.shape, given.content)]
        if PROVEN in node.meta:  # Neither counts as a copy, or a rewrite could read around the check.
            return [_described(node.outputs[0], *self.declared.of(node.outputs[0], node.meta[PROVEN]))]
        if COMPUTES in node.meta:
            return [Tensor(node.outputs[0], node.outputs[0], TensorProto.INT64, (), (node.meta[COMPUTES],))]
        inferred = zip(node.outputs, self._infer(node, inputs), strict=True)
        first, *others = (_described(value, *found) for value, found in inferred)
        return [self._refine(node, inputs, first), *others]

    def _infer(self, node: ir.Node, inputs: shapes.Inputs) -> list[Inferred]:
        if kind(node) == "If":
            branches = zip(*(graph.outputs for graph in subgraphs(node)), strict=True)
            return [_common(self[a], self[b]) for a, b in branches]
        if kind(node) == "Loop":
            starts, results = [*inputs[2:], *[None] * len(node.outputs)], attribute(node, "body").outputs[1:]
            return list(map(self._loop_result, node.outputs, starts, results))
        if kind(node) == "SequenceAt" and (split := self._maker(node.inputs[0], "SplitToSequence")):
            whole = self[operands(split)[0]]
            if whole.shape and self.splits_rows(split):
                return [(whole.element_type, [1, *whole.shape[1:]])]
        found = (
            None if _has_subgraphs(node) else infer(node, inputs, self._model.opset_imports, self._answers)
        )
        if found == []:
            self.refused.add(node)
        agreed, results = agreed_axes(node, inputs), list[Inferred]()
        for value, (element_type, dims) in zip(node.outputs, found or repeat((UNKNOWN, None)), strict=False):
            if element_type == UNKNOWN:  # As for other domains, and operators that are defined by a function.
                results.append(self.declared.of(value))
            elif agreed is None:
                results.append((element_type, None))
            else:
                results.append((element_type, dims and [*dims[agreed], *[None] * len(dims)][: len(dims)]))
        element_type, shape = results[0]
        if kind(node) in ("LessOrEqual", "GreaterOrEqual"):  # onnx 1.19 has no inference for them.
            element_type = TensorProto.BOOL
        if (better := shapes.shape_of(node, inputs)) is not None:
            rest = shape if shape is not None and len(shape) == len(better) else better
            results[0] = element_type, [b if a is None else a for a, b in zip(better, rest, strict=True)]
        if kind(node) == "Unique" and len(results) > 2 and inputs[0] and inputs[0].rank == 1:
            results[2] = TensorProto.INT64, [inputs[0].rows]
        return results

    def _loop_result(self, value: ir.Value, start: Tensor | None, result: ir.Value) -> Inferred:
        """What a Loop carries keeps its type. A declared rank counts unless the body gives another."""
        element_type, shape = self.declared.of(value)
        if (
            shape is not None
            and (rank := self[result].rank) is not None
            and len(shape) != rank + (start is None)
        ):
            shape = None
        return element_type or (start.element_type if start else UNKNOWN), shape

    def splits_rows(self, split: ir.Node) -> bool:
        """Whether a SplitToSequence gives one tensor of one row per row."""
        lengths = optional(split, 1)
        ones = attribute(split, "keepdims", 1) if lengths is None else self[lengths].fill == 1
        return bool(ones) and attribute(split, "axis", 0) == 0

    def _refine(self, node: ir.Node, inputs: shapes.Inputs, output: Tensor) -> Tensor:
        present = [tensor for tensor in inputs if tensor is not None]
        if not present:
            return output
        if (copied := contents.copied_input(node, inputs, output)) is not None:
            return copied
        if kind(node) in contents.CASTS and (widening := self._maker(node.inputs[0], *contents.CASTS)):
            narrow = self[operands(widening)[0]]
            there = contents.is_lossless(narrow.element_type, present[0].element_type)
            if there and narrow.element_type == output.element_type:
                return narrow
        if kind(node) in RESHAPES:
            output.flat = present[0].flat
            if output.shape is not None and output.shape == self[output.flat].shape:
                return self[output.flat]
        fill = output.computed_fill = contents.fill_of(node, present, output)
        if output.content is not None:
            found = contents.content_of(node, present, output)
            found = found if fill is None else [int(fill)] * len(output.content)
            if found is not None and len(found) == len(output.content):
                output.content = tuple(
                    old if new is None or contents.overflows(new, output.element_type) else new
                    for new, old in zip(found, output.content, strict=True)
                )
        return output

    def _key(self, node: ir.Node) -> Hashable:
        """Equal for nodes that compute the same, and None for those that may not."""
        if kind(node) in _NEVER_SHARED or kind(node).startswith("Random") or _has_subgraphs(node):
            return None
        if any(a.type in _TENSORS for a in node.attributes.values()) or not all(v.name for v in node.outputs):
            return None
        attributes = frozenset((a.name, repr(a.value)) for a in node.attributes.values())
        inputs = tuple(value and self._identity(value) for value in node.inputs)
        return node.op_type, attributes, inputs, len(node.outputs)

    def _identity(self, value: ir.Value) -> Hashable:
        tensor = self[value]
        if tensor.content is not None:
            return tensor.element_type, tensor.shape, tensor.content
        if tensor.shape is None:
            return tensor.same
        fill = tensor.fill if tensor.constant is None or tensor.size == 1 else None
        return tensor.element_type, tensor.shape, tensor.flat if fill is None else repr(fill)

    def _record(self, value: ir.Value, tensor: Tensor) -> None:
        self._tensors[value] = tensor
        if tensor.same is not value or not value.name:
            return
        content = tensor.content if tensor.element_type in INDEX else None
        for is_axis, found in ((True, tensor.shape), (False, content)):
            for position, size in enumerate(found or ()):
                if not isinstance(size, int):
                    self._order_seen.setdefault(size, len(self._order_seen))
                    self._size_sources.file(size, value, SizeSource(value, position, is_axis))


def _has_subgraphs(node: ir.Node) -> bool:
    return next(subgraphs(node), None) is not None


def _unless_removed(preferred: ir.Value, value: ir.Value) -> ir.Value:
    producer = preferred.producer()
    return value if producer is not None and is_gone(producer) else preferred


def _only_counts(carried: ir.Value, position: int) -> bool:
    """Whether a Loop's next value of ``carried`` is itself plus a scalar constant."""
    node = carried.graph.outputs[position - 1].producer()  # type: ignore[union-attr]
    while node is not None and kind(node) == "Identity":
        node = operands(node)[0].producer()
    if node is None or kind(node) != "Add" or node.inputs[0] is not carried:
        return False
    step = operands(node)[1]
    if (cast := step.producer()) is not None and kind(cast) in contents.CASTS:
        step = operands(cast)[0]
    source = step.producer()
    constant = _constant_of(source) if source is not None and kind(source) == "Constant" else step.const_value
    return constant is not None and len(constant.shape) == 0


def _described(value: ir.Value, element_type: int, shape: Sequence[Size | None] | None) -> Tensor:
    """Gives each unknown dimension, and each element of a small integer tensor, a symbol of its own."""
    tensor = Tensor(value, value, element_type)
    if shape is not None:
        tensor.shape = tuple(
            unknown((value, k))
            if dim is None or (isinstance(dim, int) and not 0 <= dim <= INT64_MAX)
            else dim
            for k, dim in enumerate(shape)
        )
    size = tensor.size
    if element_type in (*INDEX, TensorProto.BOOL) and isinstance(size, int) and size <= LONGEST_CONTENT:
        tensor.content = tuple(unknown((value, k), signed=True) for k in range(size))
    return tensor


def _constant(value: ir.Value, constant: ir.TensorProtocol) -> Tensor:
    tensor = _described(value, int(constant.dtype), constant.shape.numpy())
    tensor.constant = constant
    if tensor.content is not None and (array := tensor.array) is not None:
        tensor.content = tuple(int(item) for item in array.flat)
    return tensor


def _constant_of(node: ir.Node) -> ir.TensorProtocol | None:
    for name, found in node.attributes.items():
        if name == "value":
            return found.value
        if name.startswith(("value_int", "value_float")):
            return ir.Tensor(np.array(found.value, np.int64 if "int" in name else np.float32))
    return None


def _common(a: Tensor, b: Tensor) -> Inferred:
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return a.element_type, None
    return a.element_type, [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]
