"""Writes the GroupEdges nodes, or their results where the edges are constant."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops import kernels
from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.assumptions import assume
from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.sizes import never_negative
from onnx_segops.passes.fusion.edges import Edges, End, Index, Vector, read_index
from onnx_segops.passes.rewrite.editing import Names
from onnx_segops.schemas.ops.group_edges import MOST

Grouping = Sequence[ir.Value | None]


def group(
    op: Builder, facts: Facts, names: Names, edges: Edges, ends: Sequence[End], orders: bool
) -> Grouping:
    """The segments, the order if ``orders``, and a row of sources for each end."""
    index = edges.index
    edits_loops = _can_edit_loops(edges, ends)
    if edits_loops:
        vectors = [index.given, *([end.index.given for end in ends] or index.unless_equal - {index.given})]
    else:
        vectors = [_whole(facts, value) for value in (edges.value, *(end.value for end in ends))]
    all_wrap = len(vectors) > 1 and all(end.wraps for end in ends)
    attributes = {
        "wrap_negative": int(edges.wraps) or None,
        "wrap_sources": int(all_wrap and not edges.wraps) or None,
        "drop_negative": int(edges.drops) or None,
        "remove_loops": int(edits_loops and bool(index.unless_equal)) or None,
        "add_loops": int(edits_loops and index.loops is not None) or None,
    }
    count = op.Gather(op.Shape(edges.count), 0) if edges.counts_rows else edges.count
    if known := _in_advance(op, facts, names, edges, ends, vectors, attributes, count):
        return known[0], known[1] if orders else None, known[2] if ends else None

    target, *rows = (_written(op, facts, vector) for vector in vectors)
    if not edits_loops:
        lengths = [facts[end.value].size for end in ends]
        rows = [
            row if facts.declared.are_named_alike(length, edges.size) else op.Expand(row, op.Shape(target))
            for row, length in zip(rows, lengths, strict=True)
        ]
    if not all_wrap:
        rows = [_wrapped(op, row, end) if end.wraps else row for row, end in zip(rows, ends, strict=True)]
    source, counts = (rows[0], ends[0].count if ends else MOST) if rows else (None, None)
    if len(rows) > 1:
        source = op.Concat(*(op.Reshape(op.Cast(row, to=TensorProto.INT64), [1, -1]) for row in rows), axis=0)
        counts = op.Concat(*(op.Reshape(end.count, [1]) for end in ends), axis=0)
    outputs = op.several("GroupEdges", 3 if ends else 1 + orders, target, count, source, counts, **attributes)
    op.nodes[-1].name = names(f"{edges.name}/GroupEdges")
    if ends and not orders:
        outputs[1].name = ""
    return outputs[0], outputs[1] if orders else None, outputs[2] if ends else None


def _whole(facts: Facts, value: ir.Value) -> Vector:
    """A row of a constant matrix is named as such, since only then are its elements known."""
    index = read_index(facts, value)
    return (
        index.given if index == Index(index.given) and index.given.array(facts) is not None else Vector(value)
    )


def _can_edit_loops(edges: Edges, ends: Sequence[End]) -> bool:
    """Whether the one source, if there is one, had its loops edited with the index."""
    index = edges.index
    if index == Index(index.given) or len(ends) > 1 or edges.count is None:
        return False
    return index.loops in (None, *edges.counts) and all(
        (end.index.unless_equal, end.index.loops) == (index.unless_equal, index.loops)
        and index.unless_equal in (frozenset(), {index.given, end.index.given})
        for end in ends
    )


def _written(op: Builder, facts: Facts, vector: Vector) -> ir.Value:
    if vector.row is not None:
        return op.Gather(vector.value, vector.row)
    return vector.value if facts[vector.value].rank == 1 else op.Reshape(vector.value, [-1])


def _wrapped(op: Builder, row: ir.Value, end: End) -> ir.Value:
    """Counts from the end, beside sources that may not. An index that is out of range keeps its value."""
    row = op.Cast(row, to=TensorProto.INT64)
    turned = op.Add(row, end.count)
    return op.Where(op.Xor(op.Less(row, 0), op.Less(turned, 0)), turned, row)


def _in_advance(
    op: Builder,
    facts: Facts,
    names: Names,
    edges: Edges,
    ends: Sequence[End],
    vectors: Sequence[Vector],
    attributes: dict[str, int | None],
    count: ir.Value | None,
) -> Grouping | None:
    """If the number of nodes is not fixed, the empty segments at the end are added when the model runs."""
    arrays = [array for vector in vectors if (array := vector.array(facts)) is not None]
    if len(arrays) < len(vectors) or len({len(array) for array in arrays}) > 1:
        return None
    stated = (
        None
        if edges.count is None
        else facts[edges.count].rows
        if edges.counts_rows
        else facts[edges.count].scalar
    )
    sizes = [end.rows for end in ends] or [MOST] * len(arrays[1:])
    if not all(size is None or isinstance(size, int) for size in (stated, *sizes)):
        if (
            attributes["add_loops"]
            or any((array < 0).any() for array in arrays)
            or not never_negative(stated or 0)
        ):
            return None
        sizes = [MOST] * len(sizes)
    fixed = stated if isinstance(stated, int) else None
    if (
        max(fixed or 0, arrays[0].max(initial=0)) > 4 * len(arrays[0]) + 1024
    ):  # The model would grow by the offsets.
        return None
    source = (
        (arrays[1], sizes[0])
        if len(arrays) == 2
        else (np.stack(arrays[1:]), sizes)
        if sizes
        else (None, None)
    )
    try:
        found = kernels.group_edges(arrays[0], fixed, *source, **{k: v or 0 for k, v in attributes.items()})
    except InvalidInputError:  # The node says so when it runs.
        return None
    offsets, order, sources = map(op.constant, found)
    if stated is not None and fixed is None:
        last = len(found[0]) - 1
        lacking = op.Cast(op.Less(count, last), to=TensorProto.INT64)
        passed = assume(
            op, f"there are at least the {last} segments that '{edges.value.name}' names", lacking, names
        )
        places = op.Range(passed, op.Add(count, 1), 1)
        offsets = op.Gather(offsets, op.Where(op.Less(places, last), places, last))
    return offsets, order, sources
