"""Reads the one template that tf2onnx writes for every segment operation of TensorFlow.

TopK sorts the ids and Unique counts them. The rows' numbers are scattered into a grid of -1, with a line per
segment. That grid gathers the data, with a neutral row appended for the -1, and is reduced along its lines.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import kind, operands
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns import idioms, selections
from onnx_segops.passes.patterns.expressions import Pattern, anything, one_of, op, v
from onnx_segops.passes.patterns.segment_ids import segment_ids
from onnx_segops.passes.patterns.terms import column, elements, flat, one_of_values, output
from onnx_segops.schemas.types import DTYPES, INDEX

REDUCTIONS = {"ReduceSum": "sum", "ReduceProd": "prod", "ReduceMax": "max", "ReduceMin": "min"}


@dataclass(frozen=True)
class Grouping:
    """Row k belongs to segment ``ids[k]``. A ``count`` of None stands for the greatest id plus 1.

    ``sort`` is the TopK, and ``counter`` the Add that finds such a count.
    """

    ids: ir.Value
    count: Size | None
    sort: ir.Node
    counter: ir.Node | None

    def is_unsorted(self, node: ir.Node) -> bool | None:
        """Whether the node stands for one of TensorFlow's unsorted operations, if that can be told.

        tf2onnx puts the operation's name into those of the TopK and the reduction, unless the model gave
        another. Only for the sorted ones does it add 1 to the greatest id itself, in a node that it numbers.
        """
        named = re.search(r"(Unsorted|Sparse)?Segment(Sum|Mean|Max|Min|Prod|SqrtN)[^/]*$", node.name or "")
        if named and (named[1] or self.count is None):
            return named[1] == "Unsorted"
        if self.counter is None:
            return True
        if re.fullmatch(r"Add__\d+", self.counter.name or ""):
            return False
        return True if re.search(r"_TopK__\d+$", self.sort.name or "") else None

    def drops_negative(self, facts: Facts) -> bool:
        """TensorFlow's unsorted operations drop a row whose id is negative, and the others refuse it."""
        return self.is_unsorted(self.sort) is not False and not _never_negative(facts, self.ids)


@dataclass(frozen=True)
class Rows:
    """The rows of ``data``, gathered by the grid ``numbers`` and reduced. The neutral row is all ``empty``.

    With ``is_padded``, the data is a constant that ends in that row.
    """

    data: ir.Value
    is_padded: bool
    numbers: ir.Value
    reduction: str
    empty: float

    def count(self, facts: Facts) -> Size | None:
        rows = facts[self.data].rows
        return None if rows is None else rows - self.is_padded


@dataclass(frozen=True)
class Grid:
    """The whole template, which ends in the reduction ``node``."""

    node: ir.Node
    rows: Rows
    grouping: Grouping

    def is_only_read_back(self, facts: Facts) -> bool:
        """Whether the result is only gathered by its own ids, as in a softmax. TensorFlow then refuses a
        negative id, and never shows an empty segment.
        """
        result = self.node.outputs[0]
        return not result.is_graph_output() and all(
            self._reads_back(facts, node) for node in result.consumers()
        )

    def _reads_back(self, facts: Facts, node: ir.Node) -> bool:
        found = (
            op.Gather(anything, elements(v.ids), axis=0).match(facts, node)
            if kind(node) == "Gather"
            else None
        )
        return found is not None and facts.are_equal(found.ids, idioms.elements(facts, self.grouping.ids))

    def drops_negative(self, facts: Facts) -> bool:
        return self.grouping.drops_negative(facts) and not self.is_only_read_back(facts)


def _never_negative(facts: Facts, ids: ir.Value) -> bool:
    if (array := facts[ids].array) is not None:
        return bool((array >= 0).all())
    repeat = selections.selection(facts, facts.made_by(ids, "Gather"))
    if repeat is not None and repeat.repeated is not None:
        return idioms.counts_up(facts, repeat.repeated)
    return segment_ids(anything).match(facts, ids) is not None


def _along_lines(facts: Facts, node: ir.Node) -> ir.Node | None:
    rank = facts[operands(node)[0]].rank
    return node if facts.ints(node, 1, "axes") in ([1], [1 - rank] if rank else [1]) else None


def _is_length(facts: Facts, length: ir.Value | None, vector: ir.Value) -> bool:
    if length is not None and facts[vector].rank == 1 and facts[length].scalar == facts[vector].rows:
        return True
    return flat(op.Shape(vector, start=0, end=None)).match(facts, length) is not None


_SORT = op.TopK(v.ids, v.length, largest=0, sorted=1).named("sort")
_UNIQUE = op.Unique(output(0, _SORT))
_LENGTH_OF_OWN_RUN = op.Gather(output(3, _UNIQUE), output(2, _UNIQUE))
_PLACES = op.Concat(
    column(output(0, _SORT)), column(op.Mod(v.steps, _LENGTH_OF_OWN_RUN)), None, axis=one_of_values(1, -1)
)
_GRID = op.ScatterND(v.blank, _PLACES, output(1, _SORT), reduction="none")
_COUNTS = op.ScatterElements(v.blank, output(0, _UNIQUE), output(3, _UNIQUE), reduction="none")
_NEXT_ID = elements((v.greatest + 1).named("counter"))
_PADDED = op.Concat(v.data, v.neutral, None, axis=0)
_GATHERED = one_of(*REDUCTIONS)(op.Gather(v.padded, v.numbers, axis=0), keepdims=0).read(_along_lines)
# Whatever has the template's outline.
OUTLINE = one_of(*REDUCTIONS)(op.Gather(anything, op.ScatterND(anything, anything, op.TopK())))


def _grouping(facts: Facts, sort: ir.Node, blank: ir.Value) -> Grouping | None:
    """``blank`` has a row per segment."""
    (ids, length), count = operands(sort), facts[blank].rows
    if count is None or facts[ids].element_type not in INDEX or not _is_length(facts, length, ids):
        return None
    plain = idioms.elements(facts, ids)
    ids = plain if facts[plain].rank == 1 else ids
    if (made := facts.made_by(blank, "ConstantOfShape")) is not None:
        joined = facts.made_by(operands(made)[0], "Concat")
        found = _NEXT_ID.match(facts, operands(joined or made)[0])
        greatest = found and idioms.reduced_whole(facts, found.greatest, "ReduceMax")
        if greatest and facts.are_equal(greatest, plain):
            return Grouping(ids, None, sort, found.counter)
    return Grouping(ids, count, sort, None)


def _neutral(reduction: str, element_type: int) -> float:
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if element_type in DTYPES and np.issubdtype(DTYPES[element_type], np.integer):
        limits = np.iinfo(DTYPES[element_type])
        return limits.min if reduction == "max" else limits.max
    return -math.inf if reduction == "max" else math.inf


def padded_rows(facts: Facts, node: ir.Node) -> Rows | None:
    """Reads the reduction, and the rows that it gathers."""
    if not (found := _GATHERED.match(facts, node)):
        return None
    reduction, padded = REDUCTIONS[node.op_type], facts[found.padded]
    empty = _neutral(reduction, padded.element_type)
    if parts := _PADDED.match(facts, found.padded):
        neutral = facts[parts.neutral]
        is_row = neutral.rows == 1 if neutral.shape else _is_new_axis(facts, parts.neutral)
        return (
            Rows(parts.data, False, found.numbers, reduction, empty)
            if is_row and neutral.fill == empty
            else None
        )
    array = padded.array  # A simplifier has joined constant data and its neutral row.
    if array is None or not array.ndim or not len(array) or not (array[-1] == empty).all():
        return None
    return Rows(found.padded, True, found.numbers, reduction, empty)


def _grid(facts: Facts, node: ir.Node) -> Grid | None:
    rows = padded_rows(facts, node)
    if rows is None or not (found := _GRID.match(facts, rows.numbers)):
        return None
    grouping, blank = _grouping(facts, found.sort, found.blank), facts[found.blank]
    if grouping is None or blank.fill != -1 or blank.rank != 2 or not idioms.counts_up(facts, found.steps):
        return None
    steps, ids, count = facts[found.steps], facts[grouping.ids], rows.count(facts)
    limit = idioms.range_limit(facts, found.steps)
    if steps.rank != 1 or not (steps.rows == ids.rows or _is_length(facts, limit, found.ids)):
        return None
    if isinstance(count, int) and isinstance(ids.rows, int) and count != ids.rows:
        return None
    return Grid(node, rows, grouping)


def _is_new_axis(facts: Facts, value: ir.Value) -> bool:
    node = facts.made_by(value, "Unsqueeze")
    return node is not None and facts.ints(node, 1, "axes") == [0]


def _counts(facts: Facts, node: ir.Node) -> Grouping | None:
    blank = operands(node)[0]
    found = _COUNTS.match(facts, node)
    is_zeros = facts[blank].fill == 0 and facts[blank].rank == 1
    return _grouping(facts, found.sort, blank) if found and is_zeros else None


def grid(*whole: Any) -> Pattern:
    """A term for patterns, whose arguments match a Grid."""
    return OUTLINE.read(_grid, *whole)


def counts(*whole: Any) -> Pattern:
    """The number of rows in each segment of a Grouping, by which tf2onnx divides for a mean."""
    return op.ScatterElements(anything, op.Unique(op.TopK())).read(_counts, *whole)
