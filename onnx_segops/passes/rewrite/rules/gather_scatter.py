import onnx_ir as ir

from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.idioms import Lookup
from onnx_segops.passes.patterns.scatters import reduction_of
from onnx_segops.passes.patterns.terms import row_count, weighted_lookup
from onnx_segops.passes.rewrite.rule import Rewrite, Stage
from onnx_segops.passes.rewrite.rules._writing import changed, weights


class GatherScatter(Rewrite):
    """A ScatterReduce of gathered, perhaps weighted, rows is a GatherScatterReduce."""

    name = "gather-scatter"
    stage = Stage.GATHERS
    pattern = op.ScatterReduce(weighted_lookup(v.rows) & row_count(v.count))
    rows: Lookup
    count: Size

    def replace(self) -> ir.Value:
        rows, count = self.rows, self.count
        inputs = {"source": self.vector(rows.index, count), "weights": weights(self, rows, count)}
        # Gather counts negative indices from the end, and the one attribute covers both indices.
        options = {"wrap_negative": 1, "reduction": reduction_of(self.node)}
        return changed(self, self.node, "GatherScatterReduce", data=rows.table, **inputs, **options)
