import onnx_ir as ir

from onnx_segops.passes.patterns.expressions import one_of
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.passes.rewrite.rules._writing import changed


class UnusedArg(Rewrite):
    """A reduction whose ``arg`` nobody reads is faster without it. The driver sees to it that nobody does."""

    name = "unused-arg"
    stage = Stage.SCATTERS
    pattern = one_of("ScatterReduce", "SegmentReduce")()

    def check(self) -> None:
        only_if(len(self.node.outputs) > 1)

    def replace(self) -> ir.Value:
        return changed(self, self.node)
