import onnx_ir as ir

from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import tails
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.hazards._writing import filled
from onnx_segops.passes.rewrite.rule import only_if


class ZeroSum(Hazard):
    """``paddle.scatter(overwrite=False)`` replaces the rows that it hits. paddle2onnx takes 0 for not hit."""

    name = "zero-sum"
    converters = Converter.PADDLE2ONNX
    pattern = tails.PICKED
    change = "It now gives 0"
    start: ir.Value
    index: ir.Value
    updates: ir.Value
    scatter: ir.Node

    def check(self) -> None:
        only_if(self.facts[self.start].fill != 0)

    def effect(self) -> str:
        return "where the updates of a row sum to 0, the old value stays, and Paddle gives 0"

    def replace(self) -> ir.Value:
        """Clears the rows that are hit, and then adds: the rewrites make one ScatterReduce of that."""
        zeros = filled(self, 0, self.facts[self.start].element_type, self.op.Shape(self.updates))
        cleared = self.op.ScatterND(self.start, self.index, zeros)
        return self.op.ScatterND(cleared, self.index, self.updates, reduction="add")
