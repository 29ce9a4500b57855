import onnx_ir as ir

from onnx_segops.passes.analysis.sizes import at_least_zero
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.segment_ids import segment_ids
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.passes.rewrite.rules._writing import embedding_bag, has_one_weight_per_row
from onnx_segops.schemas.types import FLOAT


class SortedSegments(Rewrite):
    """A ScatterReduce by the result of SegmentIds, into one row per length, is a SegmentReduce.

    Of gathered floats, one weight a row, it is an EmbeddingBag. Other gathers are left to a later stage.
    """

    name = "sorted-segments"
    stage = Stage.KNOWN_INDICES
    pattern = op.ScatterReduce(v.data, segment_ids(v.lengths)).read(scatters.read_any, v.found, initial=None)
    data: ir.Value
    lengths: ir.Value
    found: scatters.Scatter

    def check(self) -> None:
        only_if(self.facts[self.lengths].rows in (self.found.count, at_least_zero(self.found.count)))

    def replace(self) -> ir.Value:
        data, empty = self.facts[self.data], scatters.inputs_by_name(self.node)["empty_value"]
        rows, reduction = idioms.weighted_lookup(self.facts, self.data), self.found.reduction
        if rows is None or data.rows is None:
            return self.op.SegmentReduce(self.data, self.lengths, empty, reduction=reduction)
        only_if(data.element_type in FLOAT and has_one_weight_per_row(self, rows))
        return embedding_bag(self, rows, data.rows, self.lengths, empty, reduction=reduction)
