import onnx_ir as ir

from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.segment_ids import segment_ids
from onnx_segops.passes.rewrite.rule import Rewrite, Stage


class SortedSoftmax(Rewrite):
    """A ScatterSoftmax by the result of SegmentIds is a SegmentSoftmax."""

    name = "sorted-softmax"
    stage = Stage.KNOWN_INDICES
    pattern = op.ScatterSoftmax(v.data, segment_ids(v.lengths))
    data: ir.Value
    lengths: ir.Value

    def replace(self) -> ir.Value:
        return self.op.SegmentSoftmax(self.data, self.lengths)
