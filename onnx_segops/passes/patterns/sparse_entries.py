"""Reads what ``safe_embedding_lookup_sparse`` does to a sparse tensor before the lookup.

It reshapes the tensor to a matrix, prunes the entries with a negative id or no positive weight, and gives
each row that is left empty one entry, which tf2onnx appends to the others.
"""

from dataclasses import dataclass

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.analysis.shapes import TO_THE_END, slices
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import Pattern, anything, idiom, op, v
from onnx_segops.passes.patterns.terms import column, elements, fill, flat, output


@dataclass(frozen=True)
class Entries:
    """The entries at ``indices`` that each of ``keeps`` leaves in turn, in a matrix of ``count`` rows.

    Those are the ones where ``mask`` holds, and the first of each pair in ``floors`` exceeds the second.
    """

    indices: ir.Value
    count: Size
    keeps: tuple[ir.Value, ...]
    mask: ir.Value | None
    floors: tuple[tuple[ir.Value, ir.Value], ...]


@dataclass(frozen=True)
class Filling:
    """The entries, followed by one for each of ``added`` empty rows."""

    entries: Entries
    added: Size


def _first_column(facts: Facts, value: ir.Value) -> ir.Value | None:
    """The matrix whose first column the elements are."""
    node = facts.made_by(facts.flat(idioms.unnarrowed(facts, value)), "Slice")
    if node is None or facts[operands(node)[0]].rank != 2:
        return None
    cuts = slices([facts[given] if given else None for given in node.inputs], 2) or {}
    is_whole = cuts.get(0, (0, TO_THE_END, 1)) == (0, TO_THE_END, 1)
    return operands(node)[0] if is_whole and cuts.get(1) == (0, 1, 1) else None


_NON_ZERO = op.NonZero(v.mask)
_KEPT = op.Gather(v.whole, v.keep & flat(op.Transpose(_NON_ZERO) | _NON_ZERO), axis=0)
_ABOVE = op.Less(v.floor & fill(), v.kept)
_first_of = idiom(_first_column)
_EMPTY = op.ScatterElements(v.blank & fill(1), output(0, op.Unique(_first_of(v.kept))), 0, reduction="none")
_ADDED = v.added & op.Compress(v.numbers, v.empty)
_FILLED = _first_of(op.Concat(v.kept, op.Pad(column(_ADDED), v.pads), None, axis=0))


def _unpruned(facts: Facts, value: ir.Value, keeps: tuple[ir.Value, ...]) -> ir.Value | None:
    for keep in reversed(keeps):
        if not (found := op.Gather(v.whole, keep, axis=0).match(facts, value)):
            return None
        value = found.whole
    return value if facts[value].rank == 1 else None


def _entries(facts: Facts, indices: ir.Value, count: Size) -> Entries:
    """A pruning that is not understood counts as part of the input."""
    found = _KEPT.match(facts, indices)
    if not found or facts[found.mask].rank != 1 or facts[found.keep].rank != 1:
        return Entries(facts.same(indices), count, (), None, ())
    inner, keep = _entries(facts, found.whole, count), facts.same(found.keep)
    above = _ABOVE.match(facts, found.mask) if inner.keeps else None
    if above and facts[above.floor].size == 1 and (whole := _unpruned(facts, above.kept, inner.keeps)):
        floors = (*inner.floors, (whole, above.floor))
        return Entries(inner.indices, count, (*inner.keeps, keep), inner.mask, floors)
    return Entries(facts.same(found.whole), count, (keep,), found.mask, ())


def _empty_rows(facts: Facts, node: ir.Node) -> Entries | None:
    found = _EMPTY.match(facts, node)
    blank = facts[operands(node)[0]]
    if not found or blank.element_type != ir.DataType.BOOL or blank.rank != 1:
        return None
    return _entries(facts, found.kept, blank.rows or 0)


def empty_rows(entries: Pattern) -> Pattern:
    """Whether each row has none of the entries."""
    return op.ScatterElements(anything, op.Unique()).read(_empty_rows, entries)


def filling(facts: Facts, index: ir.Value) -> Filling | None:
    """If the index is the row of each entry, after empty rows have been filled."""
    found = _FILLED.match(facts, index)
    marked = found and empty_rows(v.entries).match(facts, found.empty)
    if not marked or marked.entries != _entries(facts, found.kept, marked.entries.count):
        return None
    limit, pads = idioms.range_limit(facts, found.numbers), facts[found.pads].content or ()
    is_all = facts[found.numbers].size == marked.entries.count
    is_all = is_all or (limit is not None and facts[limit].scalar == marked.entries.count)
    if not is_all or not idioms.counts_up(facts, found.numbers) or pads[:3] != (0, 0, 0):
        return None
    return Filling(marked.entries, facts[found.added].size or 0)


def original(facts: Facts, value: ir.Value, filled: Filling) -> tuple[ir.Value, float] | None:
    """A number per entry as it was before the pruning, and the number that the added entries have."""
    found = elements(op.Concat(v.kept, v.rest & fill(v.number), None)).match(facts, value)
    if not found or facts[found.rest].shape != (filled.added,):
        return None
    whole = _unpruned(facts, found.kept, filled.entries.keeps)
    return None if whole is None else (whole, found.number)


def _is_triangle(facts: Facts, value: ir.Value) -> ir.Value | None:
    array = facts[value].array
    return value if array is not None and array.tolist() == [[True, False], [True, True]] else None


def _strides(shape: Pattern) -> Pattern:
    product = op.ReduceProd(op.Where(idiom(_is_triangle)(), 1, shape), keepdims=0)
    return product.read(lambda facts, node: node if facts.ints(node, 1, "axes") == [1] else None)


_NEW_STRIDES = _strides(op.Where(op.Less(v.target, 0), anything, v.target) | v.target)
_SPANS = op.Pad(op.Concat(op.ReduceProd(v.whole), _NEW_STRIDES, None), v.pads)
_KEPT_SHAPE = op.Mod(column(op.MatMul(v.indices, _strides(v.shape))), _SPANS) / _NEW_STRIDES
# SparseReshape: each entry's place in the flat tensor, and from that its new coordinates.
RESHAPED = op.Mod(column(v.places), v.spans) / v.strides


def before_idle_reshape(facts: Facts, indices: ir.Value) -> ir.Value:
    """The indices before a SparseReshape of a matrix to its own shape."""
    found = _KEPT_SHAPE.match(facts, indices)
    if not found or facts[found.pads].ints != [0, -1] or facts[found.shape].shape != (2,):
        return indices
    shapes = {facts[value].content for value in (found.shape, found.whole, found.target)}
    return (
        found.indices
        if len(shapes) == 1 and None not in shapes and facts[found.indices].rank == 2
        else indices
    )
