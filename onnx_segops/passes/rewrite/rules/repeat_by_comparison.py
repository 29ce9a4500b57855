import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.terms import cast, elements, flat, scalar
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if, require

_LAST = elements(op.Gather(v.vector, scalar(-1)))


class RepeatByComparison(Rewrite):
    """repeat_interleave as torch's dynamo exporter writes it is a SegmentIds.

    It compares every position with the end of every segment, and subtracts the number of later ends from N.
    The ends must be a running sum of lengths, and the positions count up to the last.
    """

    name = "repeat-by-comparison"
    stage = Stage.RAGGED
    pattern = scalar(v.count) - flat(
        op.ReduceSum(cast(v.grid & op.Less(v.positions, v.ends))).named("summed")
    )
    count: Size
    grid: ir.Value
    positions: ir.Value
    ends: ir.Value
    summed: ir.Node

    def check(self) -> None:
        facts, result = self.facts, self.facts[self.node.outputs[0]]
        axes = facts.ints(self.summed, 1, "axes") or []
        only_if(len(axes) == 1 and facts[self.grid].rank == 2 and result.element_type == TensorProto.INT64)
        axis = axes[0] % 2
        steps = known(idioms.along(facts, self.positions, 1 - axis, 2))
        limit = known(idioms.range_limit(facts, steps))
        self.lengths = known(idioms.running_sum(facts, idioms.along(facts, self.ends, axis, 2)))
        require(self._is_total(limit), "the number of positions is not known to be the sum of the lengths")
        self.dims, self.segments = known(result.shape), known(facts[self.lengths].size)
        only_if(sum(size != 1 for size in self.dims) == 1)
        only_if(facts[self.grid].shape == (self.segments, facts[steps].size)[:: -1 if axis else 1])

    def replace(self) -> ir.Value:
        ids = self.op.SegmentIds(self.vector(self.lengths))
        if self.count != self.segments:
            ids = self.op.Add(ids, self.size(self.count - self.segments))
        return self.op.Reshape(ids, [1 if size == 1 else -1 for size in self.dims])

    def _is_total(self, value: ir.Value) -> bool:
        if (last := _LAST.match(self.facts, value)) and self.facts[last.vector].rank == 1:
            return idioms.running_sum(self.facts, last.vector) is self.lengths
        return idioms.reduced_whole(self.facts, value, "ReduceSum") is self.lengths
