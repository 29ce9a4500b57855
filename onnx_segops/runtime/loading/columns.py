"""Brings the value of each Fetch node to an output of the main graph, out of any subgraphs around it.

A tensor in a loop may have another shape each time, and one in a branch may not exist. So it travels as a
record of two flat tensors: its elements, and a layout. The layout of a tensor is its rank and its sizes.
A taken branch and each iteration put a 1 before that. A branch not taken, and a loop's end, are a 0.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import CheckedNode
from onnx_segops.graph.builder import Builder
from onnx_segops.graph.graphs import Namer, subgraphs
from onnx_segops.runtime.loading.scans import scan_to_loop
from onnx_segops.schemas.types import DTYPES, UNKNOWN

# From this opset on, an If and a Loop take sequences, and Reshape has ``allowzero``.
LEAST_OPSET = 14


@dataclass(frozen=True)
class Column:
    """The graph's outputs that hold a slot. ``repeats`` tells loops from branches, outermost first."""

    outputs: tuple[str, ...]
    repeats: tuple[bool, ...] = ()
    element_type: int = UNKNOWN

    def read(self, values: dict[str, np.ndarray]) -> Any:
        if not self.repeats:
            return values[self.outputs[0]]
        elements, layout, start = values[self.outputs[0]], iter(values[self.outputs[1]].tolist()), 0

        def item(depth: int) -> Any:
            nonlocal start
            if depth == len(self.repeats):
                shape = [next(layout) for _ in range(next(layout))]
                first, start = start, start + math.prod(shape)
                return elements[first:start].astype(DTYPES[self.element_type]).reshape(shape)
            if self.repeats[depth]:
                return [item(depth + 1) for _ in iter(layout.__next__, 0)]
            return item(depth + 1) if next(layout) else None

        return item(0)


@dataclass(frozen=True)
class Marked:
    """What a Fetch node says, kept apart from the node, which a backend may replace."""

    col: int
    name: str
    graph: onnx.GraphProto
    in_subgraph: bool
    element_type: int

    @classmethod
    def of(cls, node: CheckedNode) -> "Marked":
        element_type = node.outputs[0].element_type or node.attrs["data_type"] or UNKNOWN
        if node.in_subgraph and element_type == UNKNOWN:
            raise InvalidModelError(
                f"{node.label}: in a subgraph the type of '{node.proto.input[0]}' must be known, and "
                "inference does not give it: set the attribute data_type"
            )
        return cls(node.attrs["col"], node.proto.output[0], node.graph, node.in_subgraph, element_type)


def expose(model: onnx.ModelProto, fetches: Sequence[Marked]) -> dict[int, Column]:
    """Edits the model in place. The main graph's own fetched tensors are already among its outputs."""
    inner = [fetch for fetch in fetches if fetch.in_subgraph]
    carried = _Carrier(model.graph, inner).out_of(model.graph) if inner else {}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=n) for column in carried.values() for n in column.outputs
    )
    return {fetch.col: Column((fetch.name,)) for fetch in fetches} | carried


def _carried_types(column: Column) -> tuple[int, int]:
    """onnxruntime has no sequences of bfloat16."""
    is_narrow = column.element_type == TensorProto.BFLOAT16
    return TensorProto.FLOAT if is_narrow else column.element_type, TensorProto.INT64


def _values(column: Column) -> Iterator[ir.Value]:
    return (ir.Value(name=name) for name in column.outputs)


def _typed(value: ir.Value, element_type: int, sequence: bool = False) -> onnx.ValueInfoProto:
    make = helper.make_tensor_sequence_value_info if sequence else helper.make_tensor_value_info
    return make(value.name or "", element_type, None)


def _insert(items: Any, position: int, new: Sequence[Any]) -> None:
    for item in reversed(new):
        items.insert(position, item)


class _Carrier:
    def __init__(self, main: onnx.GraphProto, fetches: Sequence[Marked]) -> None:
        self._namer = Namer(main)
        self._fetches: dict[int, list[Marked]] = {}
        for fetch in fetches:
            self._fetches.setdefault(id(fetch.graph), []).append(fetch)

    def out_of(self, graph: onnx.GraphProto) -> dict[int, Column]:
        """Makes, in this graph, a record of each Fetch that it or its subgraphs hold."""
        op, columns = self._builder(), dict[int, Column]()
        for position in reversed(range(len(graph.node))):  # Last first, so that the positions hold.
            node, before, after = graph.node[position], self._builder(), self._builder()
            inner = [(body, self.out_of(body)) for body in subgraphs(node)]
            if not any(found for _, found in inner):
                continue
            if node.op_type == "Scan":
                scan_to_loop(node, before, after, self._builder())
            if node.op_type == "If":
                columns |= self._out_of_branches(node, inner)
            else:
                columns |= self._out_of_loop(node, *inner[0], before, after)
            _insert(graph.node, position + 1, after.protos())
            _insert(graph.node, position, before.protos())
        for fetch in self._fetches.get(id(graph), ()):
            value, column = ir.Value(name=fetch.name), Column((), (), fetch.element_type)
            value = op.Cast(value, to=_carried_types(column)[0])
            shape = op.Shape(value)
            record = op.Reshape(value, [-1]), op.Concat(op.Shape(shape), shape, axis=0)
            columns[fetch.col] = Column(_names(record), (), fetch.element_type)
        graph.node.extend(op.protos())
        return columns

    def _out_of_branches(
        self, node: onnx.NodeProto, branches: list[tuple[onnx.GraphProto, dict[int, Column]]]
    ) -> dict[int, Column]:
        columns = {col: column for _, found in branches for col, column in found.items()}
        for branch, found in branches:
            op = self._builder()
            for col, column in columns.items():
                types = _carried_types(column)
                record = (
                    _marked(op, column) if col in found else (op.constant([], types[0]), op.constant([0]))
                )
                branch.output.extend(map(_typed, record, types))
            branch.node.extend(op.protos())
        for col, column in columns.items():
            names = self._namer("segops_elements"), self._namer("segops_layout")
            node.output.extend(names)
            columns[col] = Column(names, (False, *column.repeats), column.element_type)
        return columns

    def _out_of_loop(
        self,
        node: onnx.NodeProto,
        body: onnx.GraphProto,
        found: dict[int, Column],
        before: Builder,
        after: Builder,
    ) -> dict[int, Column]:
        """The loop collects each part of a record in two sequences, ``older`` and ``recent``."""
        op, columns = self._builder(), {}
        pieces = [piece for column in found.values() for piece in _marked(op, column)]
        types = [kind for column in found.values() for kind in _carried_types(column)]
        twice = [kind for kind in types for _ in range(2)]
        given, results = ([op.value("collected") for _ in twice] for _ in range(2))
        extended = self._appended(op, given, pieces, types)
        starts = [before.SequenceConstruct(before.constant([], kind)) for kind in twice]

        node.input.extend([""] * (2 - len(node.input)))
        carried = len(node.input) - 2
        node.input.extend(_names(starts))
        _insert(node.output, carried, _names(results))
        _insert(body.input, 2 + carried, [_typed(v, t, True) for v, t in zip(given, twice, strict=True)])
        _insert(body.output, 1 + carried, [_typed(v, t, True) for v, t in zip(extended, twice, strict=True)])
        body.node.extend(op.protos())

        joined = (after.ConcatFromSequence(result, axis=0) for result in results)
        for col, column in found.items():
            elements = after.Concat(next(joined), next(joined), axis=0)
            layout = after.Concat(next(joined), next(joined), [0], axis=0)
            columns[col] = Column(_names([elements, layout]), (True, *column.repeats), column.element_type)
        return columns

    def _appended(
        self, op: Builder, sequences: list[ir.Value], pieces: list[ir.Value], types: list[int]
    ) -> Sequence[ir.Value]:
        """SequenceInsert takes time by the sequence's length, so one sequence would be quadratic.

        When ``recent`` is the longer one, it is joined into one tensor of ``older``. That keeps both as short
        as the root of the number of iterations.
        """
        join, keep = self._builder(), self._builder()
        joined, kept = [], []
        for older, recent, piece, kind in zip(sequences[::2], sequences[1::2], pieces, types, strict=True):
            whole = join.Concat(join.ConcatFromSequence(recent, axis=0), piece, axis=0)
            emptied = join.SequenceConstruct(join.constant([], kind))
            joined += [join.SequenceInsert(older, whole), emptied]
            # An Identity would copy the tensors.
            same = keep.SequenceErase(keep.SequenceInsert(older, keep.constant([], kind)))
            kept += [same, keep.SequenceInsert(recent, piece)]
            for value in (*joined[-2:], *kept[-2:]):
                value.type = ir.SequenceType(ir.TensorType(ir.DataType(kind)))
        branches = {
            name: ir.Graph([], outputs, nodes=steps.nodes, name=name)
            for name, steps, outputs in (("then_branch", join, joined), ("else_branch", keep, kept))
        }
        is_full = op.Greater(op.SequenceLength(sequences[1]), op.SequenceLength(sequences[0]))
        return op.several("If", len(sequences), is_full, **branches)

    def _builder(self) -> Builder:
        return Builder(lambda op_type: self._namer(f"segops_{op_type}"))


def _marked(op: Builder, column: Column) -> tuple[ir.Value, ir.Value]:
    elements, layout = _values(column)
    return elements, op.Concat([1], layout, axis=0)


def _names(values: Sequence[ir.Value]) -> tuple[str, ...]:
    return tuple(value.name or "" for value in values)
