from onnx_segops.passes.patterns import repeats, scatters
from onnx_segops.passes.patterns.expressions import op
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.rule import only_if


class ScatterRace(Hazard):
    """onnxruntime's threads reduce into the same rows of a ScatterND without a lock."""

    name = "scatter-race"
    pattern = op.ScatterND()
    kind = "risk"
    advice = "ScatterReduce does not; where this node stays, set intra_op_num_threads to 1"

    def check(self) -> None:
        only_if(scatters.reduction_of(self.node) != "none" and repeats.may_repeat(self.facts, self.node))

    def effect(self) -> str:
        return (
            "onnxruntime's ScatterND has a race on repeated indices, and gives wrong results on more than "
            "one thread"
        )
