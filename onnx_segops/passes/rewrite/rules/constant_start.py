import onnx_ir as ir

from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.patterns.expressions import v
from onnx_segops.passes.patterns.scatters import Scatter, any_scatter
from onnx_segops.passes.patterns.terms import fill
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if
from onnx_segops.passes.rewrite.rules._writing import changed, counted, empty_input


class ConstantStart(Rewrite):
    """A scatter of ours into one number, which is neutral or takes no part, needs only the number of rows.

    PyTorch models scatter into zeros. Dropping those saves building them, and lets later rewrites apply.
    """

    name = "constant-start"
    stage = Stage.SCATTERS
    pattern = any_scatter(v.found, initial=fill(v.start))
    found: Scatter
    start: float

    def check(self) -> None:
        only_if(not self.found.include_initial or self.start == scatters.NEUTRAL.get(self.found.reduction))

    def replace(self) -> ir.Value:
        empty = empty_input(self, self.start, self.found.reduction, known(self.found.initial))
        inputs = {"initial": None, "num_segments": self.size(self.found.count), "empty_value": empty}
        return counted(changed(self, self.node, None, include_initial=None, **inputs))
