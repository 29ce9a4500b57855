"""Reads EmbeddingBag and EmbeddingBags nodes as lookups, and writes lookups as one EmbeddingBags node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import kind, optional
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.ops.embedding_bags import FLOAT_TABLES, Lookup, lookups
from onnx_segops.schemas.reductions import REDUCTION, empty_value
from onnx_segops.schemas.segments import ENCODING


@dataclass(frozen=True)
class Bags:
    """One table's lookup. An ``empty_value`` that is not known is a tensor of one element."""

    lookup: Lookup[ir.Value]
    empty_value: float | ir.Value


@dataclass(frozen=True)
class Result:
    """A tensor that holds some tables' bags side by side."""

    value: ir.Value
    parts: Sequence[Bags]
    element_type: int = TensorProto.FLOAT


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return SIGNATURES[node.op_type].parse_attributes({a.name: a.value for a in node.attributes.values()})


def lookups_of(node: ir.Node) -> list[Lookup[ir.Value]]:
    return lookups(node.inputs, attributes_of(node))


def results_of(node: ir.Node, facts: Facts) -> list[Result]:
    """The node's outputs, if EmbeddingBags can compute them from inputs of each table's own."""
    if kind(node) == "EmbeddingBag":
        return _of_one_table(node, facts)
    if kind(node) != "EmbeddingBags" or node.inputs[0] is not None:
        return []
    tables, given = lookups_of(node), node.inputs[3]
    empties = [empty_value(lookup.reduction) for lookup in tables] if given is None else facts[given].array
    if empties is None or len(empties) != len(tables):
        return []
    parts: list[list[Bags]] = [[] for _ in node.outputs]
    for lookup, empty in zip(tables, empties, strict=True):
        parts[lookup.output].append(Bags(lookup, float(empty)))
    element_type = TensorProto.FLOAT if given is None else facts[given].element_type
    return [Result(value, part, element_type) for value, part in zip(node.outputs, parts, strict=True)]


def _of_one_table(node: ir.Node, facts: Facts) -> list[Result]:
    table, indices, segments, weights, empty = (optional(node, position) for position in range(5))
    assert table is not None and indices is not None
    attrs, stored = attributes_of(node), facts[table]
    if stored.rank != 2 or stored.element_type not in FLOAT_TABLES:
        return []
    if (padding := attrs["padding_idx"]) is not None and padding < 0:
        if not isinstance(stored.rows, int) or padding < -stored.rows:
            return []
        padding += stored.rows
    choices = attrs["reduction"], attrs["encoding"], attrs["wrap_negative"]
    lookup = Lookup(table, indices, segments, weights, *choices, 0, -1 if padding is None else padding, 0)
    if empty is None:
        bags = Bags(lookup, empty_value(lookup.reduction))
    else:
        bags = Bags(lookup, empty if (fill := facts[empty].fill) is None else float(fill))
    return [Result(node.outputs[0], [bags], stored.element_type)]


def write(op: Builder, facts: Facts, sections: Sequence[Sequence[Bags]]) -> Sequence[ir.Value]:
    """One node, with a float32 output per section."""

    def as_float(value: ir.Value) -> ir.Value:
        is_float = facts[value].element_type == TensorProto.FLOAT
        return value if is_float else op.Cast(value, to=TensorProto.FLOAT)

    tables = [bags.lookup for section in sections for bags in section]
    tensors: list[ir.Value] = []
    for lookup in tables:
        own = lookup.table, lookup.indices, lookup.segments, lookup.weights and as_float(lookup.weights)
        tensors += [value for value in own if value is not None]

    empties: Any = [bags.empty_value for section in sections for bags in section]
    if any(isinstance(empty, ir.Value) for empty in empties):
        scalars = [as_float(e) if isinstance(e, ir.Value) else np.float32(e) for e in empties]
        empties = op.Concat(*(op.Reshape(scalar, [1]) for scalar in scalars), axis=0)
    else:
        # They are always given, so that the results' type follows when the model is converted to float16.
        empties = np.array(empties, np.float32)

    def unless_all(default: int, values: list[int]) -> list[int] | None:
        return None if set(values) == {default} else values

    encodings = [ENCODING.choices.index(lookup.encoding) for lookup in tables]
    encoding = next((k for k, lookup in zip(encodings, tables, strict=True) if lookup.segments), 0)
    reductions = [REDUCTION.choices.index(lookup.reduction) for lookup in tables]
    return op.several(
        "EmbeddingBags",
        len(sections),
        *[None, None, None, empties, *tensors],
        reduction=tables[0].reduction if len(set(reductions)) == 1 else None,
        reductions=unless_all(reductions[0], reductions),
        encoding=ENCODING.choices[encoding],
        encodings=unless_all(
            encoding, [k if t.segments else encoding for k, t in zip(encodings, tables, strict=True)]
        ),
        wrap_negative=tables[0].wraps or None,
        wraps=unless_all(tables[0].wraps, [lookup.wraps for lookup in tables]),
        bits=unless_all(0, [lookup.bits for lookup in tables]),
        padding_rows=unless_all(-1, [lookup.padding_row for lookup in tables]),
        segmented=unless_all(1, [int(lookup.segments is not None) for lookup in tables]),
        weighted=unless_all(0, [int(lookup.weights is not None) for lookup in tables]),
        sections=[len(section) for section in sections] if len(sections) > 1 else None,
    )


def narrowed(op: Builder, value: ir.Value, element_type: int) -> ir.Value:
    """The bags of a half type accumulate in float32 too, so this rounds as EmbeddingBag does."""
    return value if element_type == TensorProto.FLOAT else op.Cast(value, to=element_type)
