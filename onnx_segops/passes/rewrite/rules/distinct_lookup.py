import onnx_ir as ir

from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.terms import elements
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.passes.rewrite.rules._writing import changed


class DistinctLookup(Rewrite):
    """A GatherScatterReduce of each distinct id's row, by Unique's inverse, can read the table itself.

    Our handlers for tf2onnx write this for TensorFlow's sparse lookups.
    """

    name = "distinct-lookup"
    stage = Stage.SCATTERS
    pattern = op.GatherScatterReduce(v.rows & op.Gather(), elements(v.inverse))
    rows: ir.Value
    inverse: ir.Value

    def replace(self) -> ir.Value:
        given = idioms.Lookup(self.facts.same(self.rows), self.inverse)
        whole = idioms.without_unique(self.facts, given, 1)
        only_if(whole is not given)
        # Gather counts negative ids from the end.
        return changed(self, self.node, data=whole.table, source=self.vector(whole.index), wrap_negative=1)
