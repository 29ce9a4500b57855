import onnx_ir as ir

from onnx_segops.passes.patterns import places
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if


class RaggedPlaces(Rewrite):
    """The line of each value of a ragged tensor is a SegmentIds, and its step follows from that.

    tf2onnx finds both among the cells of the padded batch, for ``to_sparse`` and ``tf.ragged.range``.
    """

    name = "ragged-places"
    stage = Stage.KNOWN_INDICES  # After ragged-to-dense, which does away with them.
    pattern = places.COORDINATE & op.Compress().read(places.lengths_of, v.lengths)
    lengths: ir.Value
    lines: ir.Node | None = None

    def check(self) -> None:
        only_if(self.facts[self.node.outputs[0]].element_type == ir.DataType.INT64)

    def replace(self) -> ir.Value:
        ids = self.op.SegmentIds(self.lengths)
        if self.lines is not None:
            return ids
        starts = self.op.CumSum(self.lengths, 0, exclusive=1)
        return self.op.Sub(self.op.Range(0, self.op.Size(ids), 1), self.op.Gather(starts, ids))
