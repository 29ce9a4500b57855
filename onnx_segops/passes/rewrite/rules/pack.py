import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, either_order, operands
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import idiom, op, v
from onnx_segops.passes.patterns.idioms import Lookup
from onnx_segops.passes.patterns.masks import Mask, masked
from onnx_segops.passes.patterns.terms import elements, scalar
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if, require
from onnx_segops.passes.rewrite.site import NearMiss
from onnx_segops.schemas.types import ANY, FLOAT

_grid_lookup = idiom(lambda facts, value: idioms.lookup(facts, value, index_rank=2), *idioms.GATHERS)
_MASKED = masked(v.kept)


class Pack(Rewrite):
    """Gathering the rows ``starts[:, None] + arange(L)`` and masking them is a PackSegments.

    The padding must be one number, L a constant or the longest length, and the segments follow one another.
    """

    name = "pack"
    stage = Stage.RAGGED
    pattern = masked(v.gathered & _grid_lookup(v.rows))
    gathered: ir.Value
    rows: Lookup
    mask: Mask
    padding: ir.Value | None = None

    def check(self) -> None:
        facts, mask, gathered = self.facts, self.mask, self.facts[self.gathered]
        only_if(mask.rank == gathered.rank)
        self.fill = 0 if self.padding is None else facts[self.padding].fill
        shape, length = gathered.shape or (), facts[mask.steps].size
        keeps_shape = facts[self.node.outputs[0]].shape == shape
        require(
            self.fill is not None and keeps_shape and shape[:2] == (facts[mask.lengths].size, length),
            "it pads with more than one value, or is not known to keep the gathered shape",
        )
        only_if(gathered.element_type in ANY)
        require(
            self.padding is not None or _is_finite(facts, self.rows.table),
            "it masks by multiplying, which pads with NaN beside infinite data; mask with where() instead",
        )
        self.max_length = length if isinstance(length, int) else None
        limit = idioms.range_limit(facts, mask.steps)
        require(
            isinstance(length, int)
            or (limit and idioms.reduced_whole(facts, limit, "ReduceMax") is mask.lengths),
            "its padded length is neither a constant nor that of the longest segment",
        )

    def replace(self) -> ir.Value:
        offsets = self._offsets(self._starts(), self.mask.lengths)
        pad_value = self.scalar(self.fill or None, self.gathered)
        return self.op.PackSegments(
            offsets, self.rows.table, pad_value, max_length=self.max_length, encoding="offsets"
        )

    def _starts(self) -> ir.Value:
        facts, positions = self.facts, self.rows.index
        while (inner := self._unclamped(positions)) is not None:
            positions = idioms.elements(facts, inner)
        for column, row in either_order(facts.made_by(positions, "Add")):
            starts, steps = idioms.along(facts, column, 0, 2), idioms.along(facts, row, 1, 2)
            if facts[positions].rank == 2 and starts and steps and self._are_the_steps(steps):
                return starts
        raise NearMiss("the positions that it gathers are not known to be each segment's start plus a step")

    def _unclamped(self, positions: ir.Value) -> ir.Value | None:
        """The positions before a step that changes only those that are masked."""
        first, last = scalar(0), scalar((self.facts[self.rows.table].rows or 0) - 1)
        clamp = op.Clip(v.kept, first | None, last | None) | op.Min(v.kept, last) | op.Max(v.kept, first)
        if found := clamp.match(self.facts, positions):
            return found.kept
        found = _MASKED.match(self.facts, positions)
        is_ours = found and found.mask.rank == 2 and found.mask.lengths is self.mask.lengths
        return found.kept if is_ours and self._are_the_steps(found.mask.steps) else None

    def _are_the_steps(self, steps: ir.Value) -> bool:
        return (
            idioms.counts_up(self.facts, steps) and self.facts[steps].size == self.facts[self.mask.steps].size
        )

    def _offsets(self, starts: ir.Value, lengths: ir.Value) -> ir.Value:
        """Offsets rather than lengths, because the rows may go on past the last segment."""
        facts, head = self.facts, idioms.row_slice(self.facts, starts)
        if head and head[1:] == (0, -1) and facts[head[0]].rank == 1:
            spans = (v.ends - starts).match(facts, lengths)
            if spans and idioms.row_slice(facts, spans.ends) == (head[0], 1, TO_THE_END):
                return head[0]
        sums = [idioms.running_sum(facts, starts, exclusive=1)]
        if difference := (v.ends - elements(lengths)).match(facts, starts):
            sums.append(idioms.running_sum(facts, difference.ends))
        require(
            lengths in sums and facts[starts].size == facts[lengths].size,
            "its segments are not known to follow one another",
        )
        ends = self.op.CumSum(self.op.Cast(self.vector(lengths), to=TensorProto.INT64), 0)
        return self.op.Concat([0], ends, axis=0)


def _is_finite(facts: Facts, value: ir.Value) -> bool:
    if facts[value].element_type not in FLOAT:
        return True
    if (picked := facts.made_by(value, "Gather", "GatherND", *RESHAPES)) is not None:
        return _is_finite(facts, operands(picked)[0])
    array = facts[value].array
    return array is not None and bool(np.isfinite(array).all())
