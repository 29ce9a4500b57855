import onnx_ir as ir

from onnx_segops.passes.patterns import scatters, tails
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.passes.rewrite.rules.scatter import ScatterRows
from onnx_segops.schemas.types import NUMBER


class ScatterTail(Rewrite):
    """paddle2onnx scatters a sum into zeros, and only then brings in the tensor that is scattered to.

    If it adds that, the scatter starts from it. If it picks from zeros, that changes nothing.
    """

    name = "scatter-tail"
    stage = Stage.RAGGED  # While the scatter is still a standard one.
    pattern = tails.ADDED | tails.PICKED
    start: ir.Value
    index: ir.Value
    scatter: ir.Node

    def check(self) -> None:
        facts, sums = self.facts, self.scatter.outputs[0]
        only_if(facts[self.start].element_type in NUMBER and not scatters.why_not_rows(facts, self.scatter))
        if self.node.op_type == "Where":
            only_if(facts[self.start].fill == 0)
        else:
            only_if(facts[self.start].fill is None and len(sums.uses()) == 1 and not sums.is_graph_output())

    def replace(self) -> ir.Value:
        rows = ScatterRows(self.scatter, self.facts, self.op)
        rows.bind({"base": self.start, "index": self.index})
        rows.check()
        return rows.replace()
