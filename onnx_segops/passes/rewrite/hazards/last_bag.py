from onnx_segops.passes.patterns import bags, loops
from onnx_segops.passes.patterns.bags import Bags
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.rule import only_if


class LastBag(Hazard):
    """With ``include_last_offset``, the dynamo exporter's last mean or maximum runs on to the last id.

    There is nothing to repair: torch's float32 kernels on the CPU do the same.
    """

    name = "last-bag"
    pattern = (op.Loop() | op.ConcatFromSequence(op.Loop())).read(loops.iterations).read(bags.bags, v.found)
    kind = "risk"
    advice = "Feed no such ids"
    found: Bags

    def check(self) -> None:
        only_if(bags.overshoots(self.facts, self.found))

    def effect(self) -> str:
        return f"the last bag's {self.found.usual.reduction} also covers the ids past the last offset"
