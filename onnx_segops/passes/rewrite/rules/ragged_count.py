import onnx_ir as ir

from onnx_segops.passes.analysis.shapes import COUNTED
from onnx_segops.passes.analysis.sizes import at_least_zero, never_negative
from onnx_segops.passes.patterns.expressions import anything, op, v
from onnx_segops.passes.patterns.segment_ids import segment_ids
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if
from onnx_segops.passes.rewrite.rules._writing import changed


class RaggedCount(Rewrite):
    """TensorFlow counts a ragged tensor's rows as one less than its splits, which might be -1.

    The number of lengths is the same, and tells other rewrites how many rows the result has.
    """

    name = "ragged-count"
    stage = Stage.SCATTERS
    pattern = op.ScatterReduce(anything, segment_ids(v.lengths), v.count, None)
    lengths: ir.Value
    count: ir.Value

    def check(self) -> None:
        count = known(self.facts[self.count].scalar)
        only_if(not self.node.meta.get(COUNTED) and not never_negative(count))
        only_if(self.facts[self.lengths].shape == (at_least_zero(count),))

    def replace(self) -> ir.Value:
        return changed(self, self.node, num_segments=self.op.Gather(self.op.Shape(self.lengths), 0))
