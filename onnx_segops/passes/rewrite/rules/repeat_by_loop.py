import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.patterns import idioms, loops
from onnx_segops.passes.patterns.expressions import anything, op, v
from onnx_segops.passes.patterns.loops import Iterations
from onnx_segops.passes.patterns.terms import flat, scalar
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, require

_ROW = op.SequenceAt(op.SplitToSequence(v.whole).named("split"), scalar(v.position))
_SHAPE = v.target & op.Concat()
# torch's ``expand`` turns -1 into 1 first. No valid length is -1.
_TARGET = _SHAPE | op.Where(op.Equal(v.target, -1), anything, _SHAPE)


class RepeatByLoop(Rewrite):
    """repeat_interleave as torch's legacy exporter writes it is a Gather by SegmentIds.

    It loops over the rows, expands each to its own element of a vector of lengths, and joins the results.
    """

    name = "repeat-by-loop"
    stage = Stage.RAGGED
    pattern = op.ConcatFromSequence().read(
        loops.iterations, v.loop, item=flat(op.Expand(v.row, _TARGET)), stacked=False
    )
    loop: Iterations
    row: ir.Value
    target: ir.Value

    def check(self) -> None:
        facts, row = self.facts, known(self.facts[self.row].shape)
        self.source = known(self._whole_of(facts.flat(self.row)))
        parts = operands(known(facts.made_by(self.target, "Concat")))
        wholes = ((part, self._whole_of(idioms.elements(facts, part))) for part in parts)
        length, self.lengths = known(next(((p, w) for p, w in wholes if w and facts[w].rank == 1), None))
        rest, item = (facts[self.source].shape or ())[1:], facts[self.loop.item].shape
        targets = [(1, facts[length].scalar, *dims) for dims in (rest, [1] * len(rest))]
        require(
            row == (1, 1, *rest)
            and facts[self.target].content in targets
            and (item and item[1:] == rest)
            and self.loop.count in (facts[self.lengths].rows, facts[self.source].rows),
            "it repeats rows, but not in a way that is known to equal repeat_interleave",
        )

    def replace(self) -> ir.Value:
        lengths, source = self.lengths, self.facts[self.source]
        if self.loop.count != self.facts[lengths].rows:
            lengths = self.op.Slice(lengths, [0], self.shape([self.loop.count]))
        ids = self.op.SegmentIds(lengths)
        is_int64_vector = (source.rank or 1) == 1 and source.element_type == ir.DataType.INT64
        is_ids = is_int64_vector and idioms.counts_up(self.facts, self.source)
        return ids if is_ids else self.op.Gather(self.source, ids)

    def _whole_of(self, value: ir.Value) -> ir.Value | None:
        """The tensor of which the value is this iteration's row."""
        row = _ROW.match(self.facts, value)
        if not row or row.position != self.loop.counter or not self.facts.splits_rows(row.split):
            return None
        return whole if self.loop.is_invariant(whole := self.facts.same(row.whole)) else None
