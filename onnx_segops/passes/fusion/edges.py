"""A graph's edges, as the scatters that share an index see them, and the edits to their loops."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands
from onnx_segops.passes.analysis.shapes import slices
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns import idioms

_MOST_STEPS = 12


@dataclass(frozen=True)
class Vector:
    """The elements of a tensor, or one ``row`` of a matrix."""

    value: ir.Value
    row: int | None = None

    def array(self, facts: Facts) -> np.ndarray | None:
        found = facts[self.value].integers
        return None if found is None else found.ravel() if self.row is None else found[self.row]


@dataclass(frozen=True)
class Index:
    """``given``, without the places where the two vectors of ``unless_equal`` agree, and then a count from 0
    to ``loops``.
    """

    given: Vector
    unless_equal: frozenset[Vector] = frozenset()
    loops: Size | None = None


@dataclass(eq=False)
class Edges:
    """``size`` is their number. ``counts`` holds the sizes that are known to be the number of segments.

    ``name``, ``value`` and ``count`` are the first scatter's; with ``counts_rows``, ``count`` is a tensor
    that has a row per segment.
    """

    name: str
    index: Index
    value: ir.Value
    count: ir.Value | None
    counts_rows: bool
    wraps: bool
    drops: bool
    size: Size
    counts: set[Size] = field(default_factory=set)
    depth: int = 0

    @property
    def inputs(self) -> list[ir.Value]:
        return [self.value] if self.count is None else [self.value, self.count]


@dataclass(eq=False)
class End:
    """Where each of the edges reads a table of ``rows`` rows. ``count`` computes that number.

    With ``is_target``, that is the row of its own segment. ``depth`` is as for terms.
    """

    edges: Edges
    index: Index
    value: ir.Value
    rows: Size
    count: ir.Value | None
    is_target: bool
    wraps: bool = True
    depth: int = 0

    @property
    def has_fewer_rows(self) -> bool:
        """Whether the table is taken to be shorter than the edges. An embedding table is not."""
        if self.is_target or self.rows in self.edges.counts or not isinstance(self.rows, int):
            return True
        return self.rows <= (self.edges.size if isinstance(self.edges.size, int) else 256)


class Indices:
    """Reads indices. The first of several equal constants stands for them all, since an exporter that folds
    constants writes a copy for each use.
    """

    def __init__(self, facts: Facts) -> None:
        self._facts, self._constants = facts, dict[bytes, Vector]()

    def read(self, value: ir.Value) -> Index:
        index = read_index(self._facts, value)
        return Index(self._first(index.given), frozenset(map(self._first, index.unless_equal)), index.loops)

    def _first(self, vector: Vector) -> Vector:
        if (array := vector.array(self._facts)) is None or array.dtype.kind != "i":
            return vector
        return self._constants.setdefault(array.astype(np.int64).tobytes(), vector)


def read_index(facts: Facts, value: ir.Value) -> Index:
    return _read(facts, Vector(value), _MOST_STEPS)


def _read(facts: Facts, vector: Vector, steps: int) -> Index:
    vector = _plain(facts, vector)
    axis = int(vector.row is not None)
    if steps and facts[vector.value].rank == axis + 1:
        joined = facts.made_by(vector.value, "Concat")
        if joined and len(joined.inputs) == 2 and idioms.axis_of(facts, joined) == axis:
            first, second = (replace(vector, value=part) for part in operands(joined))
            index = _read(facts, first, steps - 1)
            if index.loops is None and (loops := _counted(facts, second, steps)) is not None:
                return replace(index, loops=loops)
        if (found := picked(facts, vector.value, axis)) is not None:
            given, pair = _plain(facts, replace(vector, value=found[0])), _unequal(facts, found[1])
            if given in pair:
                return Index(given, pair)
    return Index(vector)


def _plain(facts: Facts, vector: Vector) -> Vector:
    """Sees through reshapes, and names a row by its matrix."""
    if vector.row is not None:
        return replace(vector, value=facts.same(vector.value))
    value = idioms.elements(facts, vector.value)
    node = facts.made_by(value, "Gather", "Slice", "Split")
    matrix = facts[operands(node)[0]] if node else None
    if node is None or matrix is None or not matrix.shape or matrix.rank != 2:
        return Vector(value)
    row = None
    if node.op_type == "Slice":
        cuts = slices([facts[given] if given else None for given in node.inputs], 2) or {}
        row = cuts[0][0] if set(cuts) == {0} and cuts[0][2] == 1 and facts[value].rows == 1 else None
    elif idioms.axis_of(facts, node) == 0 and node.op_type == "Gather":
        row = facts[operands(node)[1]].scalar
    elif idioms.axis_of(facts, node) == 0 and all(facts[part].rows == 1 for part in node.outputs):
        row = value.index()
    if isinstance(row, int) and isinstance(matrix.rows, int) and -matrix.rows <= row < matrix.rows:
        return Vector(facts.same(operands(node)[0]), row % matrix.rows)
    return Vector(value)


def _counted(facts: Facts, vector: Vector, steps: int) -> Size | None:
    """n, if the vector is 0, 1 and so on to n - 1."""
    value, shape = vector.value, facts[vector.value].shape
    if not shape or not steps:
        return None
    if facts[value].size == shape[-1]:
        return shape[-1] if idioms.counts_up(facts, value) else None
    if (array := facts[value].integers) is not None:
        return shape[-1] if (array == np.arange(array.shape[-1])).all() else None
    node = facts.made_by(value, "Tile", "Expand", "Concat")
    parts = [] if node is None else operands(node)[: None if node.op_type == "Concat" else 1]
    found = {_counted(facts, Vector(part), steps - 1) for part in dict.fromkeys(map(facts.same, parts[:3]))}
    return shape[-1] if found == {shape[-1]} and len(parts) < 3 else None


def picked(facts: Facts, value: ir.Value, axis: int) -> tuple[ir.Value, ir.Value] | None:
    """The tensor and the mask, if ``value`` keeps the places along its last axis where that holds."""
    if node := facts.made_by(value, "Compress"):
        whole, mask = operands(node)
        is_along = attribute(node, "axis", 0 if axis == 0 else None) in (axis, -1)
        return (whole, mask) if is_along and facts[whole].rank == axis + 1 else None
    if axis and (node := facts.made_by(value, "Gather")) and idioms.axis_of(facts, node) == 1:
        whole, places = operands(node)
    else:
        rows = _transposed(facts, value) if axis else value
        found = rows and idioms.lookup(facts, rows)
        table = found and (_transposed(facts, found.table) if axis else found.table)
        if not (found and table):
            return None
        whole, places = table, found.index
    places = idioms.elements(facts, places)
    if (turned := _transposed(facts, places)) is not None and 1 in (facts[places].shape or ()):
        places = idioms.elements(facts, turned)
    nonzero = facts.made_by(places, "NonZero")
    if nonzero is None or facts[operands(nonzero)[0]].rank != 1 or facts[whole].rank != axis + 1:
        return None
    return whole, operands(nonzero)[0]


def _transposed(facts: Facts, value: ir.Value) -> ir.Value | None:
    node = facts.made_by(value, "Transpose")
    return operands(node)[0] if node and facts[value].rank == 2 else None


def _unequal(facts: Facts, mask: ir.Value) -> frozenset[Vector]:
    """The two vectors of one length that the mask compares."""
    negation = facts.made_by(mask, "Not")
    equal = negation and facts.made_by(operands(negation)[0], "Equal")
    if not equal or not facts.declared.are_named_alike(*(facts[side].size for side in operands(equal))):
        return frozenset()
    pair = frozenset(_plain(facts, Vector(side)) for side in operands(equal))
    return pair if len(pair) == 2 else frozenset()
