"""Reads a Loop that reduces one run of rows per iteration, as torch's exporters write EmbeddingBag."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, either_order, operands
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns import idioms, loops
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.loops import Iterations
from onnx_segops.passes.patterns.padding import skipped_entries
from onnx_segops.passes.patterns.terms import cast, choice, fill, scalar

# Each reduction, and what onnxruntime gives for it over no rows.
REDUCERS = {
    "ReduceSum": ("sum", 0.0),
    "ReduceMean": ("mean", 0.0),
    "ReduceMax": ("max", -math.inf),
    "ReduceMin": ("min", math.inf),
    "ReduceProd": ("prod", 1.0),
}
_UNLESS_EMPTY = choice(test=v.test, then=v.nothing & fill(v.empty), otherwise=v.reduced)
_IF_ROWS_REMAIN = choice(test=op.Less(scalar(0), v.count), then=v.reduced)
_ROWS = op.Slice(v.whole, v.start, v.end, scalar(0) | None, scalar(1) | None)


@dataclass(frozen=True)
class Bag:
    """An iteration reduces its run of ``rows``, or of ``table[rows] * weights``, all from outside the loop.

    With ``to_the_end``, a maximum reads on to the last row, and a mean counts up to it. ``padding`` is a
    vector of ids, the id whose entries are skipped, and what is added to negative ids before comparing.
    """

    rows: ir.Value
    table: ir.Value | None = None
    weights: ir.Value | None = None
    padding: tuple[ir.Value, int, Size] | None = None
    to_the_end: bool = False
    reduction: str = ""
    empty: float = 0.0


@dataclass(frozen=True)
class Bags:
    """Bag i is rows ``bounds[i]`` to ``bounds[i + 1]``. The last may be spelt differently from the rest."""

    bounds: ir.Value
    count: Size
    usual: Bag
    last: Bag


def bags(facts: Facts, iterations: Iterations) -> Bags | None:
    reader = _Reader(facts, iterations)
    usual, last = reader.bag(is_last=False), reader.bag(is_last=True)
    if usual is None or last is None or reader.bounds is None:
        return None
    if usual.to_the_end or replace(last, to_the_end=False) != usual:
        return None
    return Bags(reader.bounds, iterations.count, usual, last)


class _Reader:
    def __init__(self, facts: Facts, iterations: Iterations) -> None:
        self.facts, self.iterations = facts, iterations
        self.bounds: ir.Value | None = None
        self.is_last = False

    def bag(self, is_last: bool) -> Bag | None:
        self.is_last = is_last
        facts, item = self.facts, self._taken(self.iterations.item)
        if not (guard := _UNLESS_EMPTY.match(facts, item)):
            return self._reduced(item, guarded=False)
        found = self._reduced(guard.reduced, guarded=True)
        if found is None or not self._tests_emptiness(guard.test, found):
            return None
        row = (facts[found.table or found.rows].shape or ())[1:]
        fits = facts[guard.nothing].shape == (row if self.iterations.stacked else (1, *row))
        return replace(found, empty=guard.empty) if fits else None

    def _tests_emptiness(self, test: ir.Value, bag: Bag) -> bool:
        if bag.padding is not None:
            found = op.Equal(op.Size(v.kept), scalar(0)).match(self.facts, test)
            return found and self._kept(found.kept) == bag.padding
        pairs = either_order(self.facts.made_by(test, "Equal"))
        return any(self._is_bound(start, 0) and self._is_bound(end, 1) for start, end in pairs)

    def _taken(self, value: ir.Value) -> ir.Value:
        """Follows each If on whether this is the last iteration."""
        is_last = op.Equal(scalar(self.iterations.counter), scalar(self.iterations.count - 1))
        found = choice(test=is_last, then=v.last, otherwise=v.usual).match(self.facts, value)
        return self._taken(found.last if self.is_last else found.usual) if found else self.facts.same(value)

    def _reduced(self, value: ir.Value, guarded: bool) -> Bag | None:
        facts, value = self.facts, self._taken(value)
        if guarded and self.is_last and (tail := _IF_ROWS_REMAIN.match(facts, value)):
            # A bag that is not empty starts before the last row, so this test always holds.
            found = self._reduced(tail.reduced, guarded)
            return found if found and self._counts_to_the_end(tail.count, found) else None
        if guarded and (mean := (v.total / cast(v.count)).match(facts, value)):
            total = self._reduced(mean.total, guarded)
            if total is None or total.reduction != "sum" or total.padding or total.to_the_end:
                return None
            counted = self._counts_to_the_end(mean.count, total)
            return replace(total, reduction="mean", to_the_end=True) if counted else None
        node = facts.made_by(value, *REDUCERS)
        if (
            node is None
            or facts.ints(node, 1, "axes") != [0]
            or attribute(node, "keepdims", 1) == self.iterations.stacked
        ):
            return None
        found, (reduction, empty) = self._run(operands(node)[0]), REDUCERS[node.op_type]
        if found is None or (found.to_the_end and (reduction == "mean" or not guarded)):
            return None
        return replace(found, reduction=reduction, empty=empty)

    def _counts_to_the_end(self, value: ir.Value, bag: Bag) -> bool:
        found = (scalar(v.rows) - v.start).match(self.facts, value)
        return found and self._is_bound(found.start, 0) and found.rows in row_counts(self.facts, bag.rows)

    def _run(self, value: ir.Value) -> Bag | None:
        """Recognises this iteration's rows."""
        facts, value = self.facts, self._taken(value)
        if (cut := _ROWS.match(facts, value)) and self._outside(cut.whole) and self._is_bound(cut.start, 0):
            if self._is_bound(cut.end, 1):
                return Bag(facts.same(cut.whole))
            to_the_end = facts[cut.end].scalar in row_counts(facts, cut.whole)
            return Bag(facts.same(cut.whole), to_the_end=True) if to_the_end else None
        gather = facts.made_by(value, "Gather")
        if gather is not None and idioms.axis_of(facts, gather) == 0 and self._outside(operands(gather)[0]):
            table, index = map(facts.same, operands(gather))
            if (padding := self._kept(index)) is not None:
                return Bag(table, padding=padding)
            ids = self._run(index)
            return (
                replace(ids, table=table)
                if ids and ids == Bag(ids.rows) and facts[ids.rows].rank == 1
                else None
            )
        for rows, column in either_order(facts.made_by(value, "Mul")):
            found, vector = self._run(rows), idioms.along(facts, column, 0, facts[value].rank)
            weights = self._run(vector) if vector else None
            if found and found.table and not found.weights and weights and weights == Bag(weights.rows):
                source = facts[found.table]
                fits = facts[weights.rows].rank == 1 and facts[column].rank == source.rank
                widths = zip((facts[column].shape or ())[1:], (source.shape or ())[1:], strict=False)
                fits = fits and all(size in (1, own) for size, own in widths)
                return replace(found, weights=weights.rows) if fits else None
        return None

    def _kept(self, positions: ir.Value) -> tuple[ir.Value, int, Size] | None:
        loop = self.facts.made_by(positions, "Loop")
        span = loops.counted_while(self.facts, loop) if loop else None
        if span is None or not (self._is_bound(span[1], 0) and self._is_bound(span[2], 1)):
            return None
        found = skipped_entries(self.facts, self.facts.same(positions), span[0])
        return found if found and self._outside(found[0]) else None

    def _outside(self, value: ir.Value) -> bool:
        return self.iterations.is_invariant(self.facts.same(value))

    def _is_bound(self, value: ir.Value, offset: int) -> bool:
        """Whether the value is ``bounds[i + offset]``. The first start that is seen tells the bounds."""
        found = self._element(idioms.elements(self.facts, value))
        if found is None or self.facts[found[0]].rank != 1 or not self._outside(found[0]):
            return False
        vector, shift = found[0], found[1] - self.iterations.counter
        if self.bounds is None and offset == shift == 0:
            self.bounds = vector
        if self.bounds is None or not isinstance(shift, int) or shift < 0:
            return False
        if vector is self.bounds:
            return shift == offset
        return (offset, shift) == (1, 0) and _is_tail(self.facts, vector, self.bounds)

    def _element(self, value: ir.Value) -> tuple[ir.Value, Size] | None:
        if (picked := self.facts.made_by(value, "Gather")) is not None:
            position = self.facts[operands(picked)[1]].scalar
            return None if position is None else (self.facts.same(operands(picked)[0]), position)
        cut = idioms.row_slice(self.facts, value)
        return cut[:2] if cut is not None and cut[2] - cut[1] == 1 else None


def overshoots(facts: Facts, found: Bags) -> bool:
    """Whether the last bag takes account of rows that may lie past its end."""
    joined, constant = facts.made_by(found.bounds, "Concat"), facts[found.bounds].array
    if constant is not None and constant.size:
        end: Size | None = int(constant[-1])
    else:
        end = None if joined is None else facts[operands(joined)[-1]].scalar
    return found.last.to_the_end and end not in row_counts(facts, found.usual.rows)


def row_counts(facts: Facts, rows: ir.Value) -> list[Size]:
    """Spellings of the number of rows. Weighted rows are as many as the ids that picked them."""
    found = idioms.weighted_lookup(facts, without_cast(facts, rows))
    return [
        count for count in (facts[rows].rows, facts[found.index].size if found else None) if count is not None
    ]


def without_cast(facts: Facts, value: ir.Value) -> ir.Value:
    return found.source if (found := cast(v.source).match(facts, value)) else value


def _is_tail(facts: Facts, tail: ir.Value, whole: ir.Value) -> bool:
    """Whether ``tail`` is ``whole[1:]``."""
    arrays = facts[tail].array, facts[whole].array
    if arrays[0] is not None and arrays[1] is not None:
        return np.array_equal(arrays[0], arrays[1][1:])
    return idioms.row_slice(facts, tail) in ((whole, 1, TO_THE_END), (whole, 1, facts[whole].rows))
