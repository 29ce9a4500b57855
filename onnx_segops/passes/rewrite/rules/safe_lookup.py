"""``safe_embedding_lookup_sparse`` without its copies of the entries: see ``patterns/sparse_entries.py``.

Every row moves up by one, and the pruned entries go to a first segment that is then cut off.
"""

import functools

import onnx_ir as ir

from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.analysis.sizes import product
from onnx_segops.passes.patterns import idioms, scatters, sparse_entries
from onnx_segops.passes.patterns.expressions import Pattern, anything, idiom, op, v
from onnx_segops.passes.patterns.scatters import Scatter
from onnx_segops.passes.patterns.sparse_entries import Entries, Filling, empty_rows
from onnx_segops.passes.patterns.terms import column, fill, flat
from onnx_segops.passes.rewrite.editing import REPLACES
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if
from onnx_segops.passes.rewrite.rules._writing import (
    as_int64,
    changed,
    counted,
    has_one_weight_per_row,
    ones_like,
)
from onnx_segops.passes.rewrite.site import Site


def _rows(site: Site, entries: Entries) -> ir.Value:
    facts, op = site.facts, site.op
    indices = sparse_entries.before_idle_reshape(facts, entries.indices)
    found = sparse_entries.RESHAPED.match(facts, indices)
    if found and facts[found.spans].rank == facts[found.strides].rank == 1:
        return op.Div(
            op.Mod(site.vector(found.places), op.Gather(found.spans, 0)), op.Gather(found.strides, 0)
        )
    return op.Reshape(op.Slice(indices, [0], [1], [1]), [-1])


def _index(site: Site, entries: Entries) -> tuple[ir.Value, ir.Value | None]:
    """The segment of each entry, and if some may be pruned, 0 for those and 1 for the others.

    onnxruntime multiplies by that in less time than a Where takes.
    """
    op = site.op
    index = op.Add(_rows(site, entries), 1)
    if entries.mask is None:
        return index, None
    mask = entries.mask
    if site.facts[mask].element_type != ir.DataType.BOOL:
        mask = op.Cast(mask, to=ir.DataType.BOOL)
    mask = functools.reduce(op.And, (op.Greater(*pair) for pair in entries.floors), mask)
    kept = op.Cast(mask, to=ir.DataType.INT64)
    return op.Mul(index, kept), kept


def _without_first(site: Site, result: ir.Value) -> ir.Value:
    return site.op.Slice(counted(result), [1], [TO_THE_END])


_FILLED = idiom(sparse_entries.filling, "Compress")(v.filled)


class SafeLookup(Rewrite):
    """A scatter of pruned and filled entries is one of the entries as given, with a default row."""

    name = "safe-lookup"
    stage = Stage.KNOWN_INDICES
    pattern = (op.ScatterReduce(v.data, _FILLED) | op.GatherScatterReduce(v.data, v.source, _FILLED)).read(
        scatters.read_any, v.found, initial=None
    )
    data: ir.Value
    source: ir.Value | None = None  # Our handlers for tf2onnx have already taken in the gather.
    filled: Filling
    found: Scatter

    def check(self) -> None:
        given = scatters.inputs_by_name(self.node)
        only_if(given["num_segments"] is None or self.found.count == self.filled.entries.count)
        only_if(given.get("weights") is None)

    def replace(self) -> ir.Value:
        op, entries, source = self.op, self.filled.entries, self.source
        rows = idioms.Lookup(self.data, source) if source else idioms.weighted_lookup(self.facts, self.data)
        (index, kept), count = _index(self, entries), self.size(entries.count + 1)
        if rows is None:
            data, empty = self._numbers(index)
            return _without_first(
                self, op.ScatterReduce(data, index, count, None, empty, reduction=self.found.reduction)
            )
        only_if(len(rows.weights) <= 1 and has_one_weight_per_row(self, rows))
        ids, default = self._original(rows.index)
        weights, weight = self._original(rows.weights[0]) if rows.weights else (None, 1)
        only_if(weight == 1)
        source = ids if kept is None else op.Mul(as_int64(self, ids), kept)
        lines = self.shape([entries.count + 1, *[1] * (known(self.facts[rows.table].rank) - 1)])
        start = op.Expand(op.Gather(rows.table, int(default)), lines)
        options = {"reduction": self.found.reduction, "include_initial": 0, "wrap_negative": 1}
        return _without_first(
            self, op.GatherScatterReduce(rows.table, source, index, None, start, weights, **options)
        )

    def _numbers(self, index: ir.Value) -> tuple[ir.Value, ir.Value | None]:
        """What a mean adds up for its divisor, per entry and in an empty row: ones, weights or squares."""
        facts, shape = self.facts, known(self.facts[self.data].shape)
        only_if(product(shape[1:]) == 1)
        if (number := facts[self.data].fill) is not None:
            numbers = self.op.Expand(self.scalar(number, self.data), self.op.Shape(index))
        elif squared := flat(op.Pow(v.weights, 2)).match(facts, self.data):
            weights, weight = self._original(squared.weights)
            numbers, number = self.op.Mul(weights, weights), weight**2
        else:
            numbers, number = self._original(self.data)
            only_if(facts[numbers].element_type == facts[self.data].element_type)
        return self.op.Reshape(numbers, [-1, *shape[1:]]), self.scalar(number, self.data)

    def _original(self, value: ir.Value) -> tuple[ir.Value, float]:
        return known(sparse_entries.original(self.facts, value, self.filled))


class EmptyRows(Rewrite):
    """The rows that are not among the distinct ones of the entries are those whose count is 0."""

    name = "empty-rows"
    stage = Stage.GATHERS  # After the lookup, which reads this as it stands.
    pattern = empty_rows(v.entries)
    entries: Entries

    def replace(self) -> ir.Value:
        index, _ = _index(self, self.entries)
        counts = self.op.ScatterReduce(ones_like(self, index), index, self.size(self.entries.count + 1))
        return self.op.Equal(_without_first(self, counts), 0)


_TILED = op.Tile(v.empty & column(empty_rows(anything)))


class BlankRows(Rewrite):
    """tf2onnx clears the empty rows by two products with whole matrices, where one with a column does."""

    name = "blank-rows"
    stage = Stage.RAGGED
    pattern = op.Cast(_TILED) * 0 + v.kept * op.Cast(op.Not(v.tiled & _TILED))
    empty: ir.Value
    tiled: ir.Value
    kept: ir.Value

    def check(self) -> None:
        facts = self.facts
        kept, whole = known(facts[self.kept].shape), known(facts[self.node.outputs[0]].shape)
        only_if(len(kept) == 2 and kept[1:] == whole[1:] and facts[self.tiled].rows == facts[self.empty].rows)

    def replace(self) -> ir.Value:
        factors = self.op.Cast(self.op.Not(self.empty), to=self.facts[self.kept].element_type)
        return self.op.Mul(self.kept, factors)


def _after_first(whole: Pattern) -> Pattern:
    return op.Slice(whole, 1, TO_THE_END, None, None)


_COUNTS = op.ScatterReduce(1, v.index, v.count, None, None, reduction="sum")
_HAS_ENTRIES = op.Cast(op.Not(column(op.Equal(_after_first(_COUNTS), 0))))
_BAGS = _after_first(op.GatherScatterReduce(anything, anything, v.index, None, v.start).named("lookup"))
_QUOTIENT = _BAGS / v.divisor


class ZeroDefault(Rewrite):
    """Without a ``default_id``, empty rows are filled and then cleared. The lookup can leave them at 0."""

    name = "zero-default"
    stage = Stage.GATHERS
    pattern = _HAS_ENTRIES * (_BAGS | _QUOTIENT | op.Where(v.is_zero, v.zero & fill(0), _QUOTIENT))
    lookup: ir.Node
    start: ir.Value
    count: ir.Value
    divisor: ir.Value | None = None
    is_zero: ir.Value | None = None
    zero: ir.Value

    def check(self) -> None:
        facts, (_, rules) = self.facts, self.lookup.meta.get(REPLACES) or (None, ())
        only_if(SafeLookup.name in rules and scatters.reduction_of(self.lookup) in ("sum", "mean"))
        only_if(facts[self.lookup.outputs[0]].rank == facts[self.node.outputs[0]].rank == 2)
        only_if(facts[self.start].rows == known(facts[self.count].scalar))

    def replace(self) -> ir.Value:
        # Like the counts that it makes unneeded, it refuses a negative row.
        changes = dict.fromkeys(("initial", "include_initial", "wrap_negative"))
        whole = changed(self, self.lookup, num_segments=self.count, **changes)
        self.node.meta.update(self.lookup.meta)  # The finding goes on naming the lookup.
        result = _without_first(self, whole)
        if self.divisor is not None:
            result = self.op.Div(result, self.divisor)
        return result if self.is_zero is None else self.op.Where(self.is_zero, self.zero, result)
