import re

import onnx_ir as ir

from onnx_segops.passes.analysis.origin import Converter, torch_trace
from onnx_segops.passes.patterns import repeats, scatters
from onnx_segops.passes.patterns.expressions import one_of, v
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.rule import only_if


class Overwrite(Hazard):
    """An overwrite whose index may repeat, and of which the graph does not tell whether it was meant."""

    name = "overwrite"
    pattern = one_of("ScatterElements", "Scatter")(v.base, v.index, v.updates)
    is_fallback = True
    kind = "risk"
    base: ir.Value
    updates: ir.Value

    def check(self) -> None:
        facts, node = self.facts, self.node
        only_if(scatters.reduction_of(node) == "none" and facts[self.updates].fill is None)
        if self.origin.converter is Converter.LEGACY:
            # Of a sum into zeros, a simplifier leaves just this.
            only_if(facts[self.base].fill == 0 and (self.origin.opset < 16 or scatters.read(facts, node)))
            self.advice = f"If index_add or scatter_add was meant, {EXPORT_AGAIN}"
        elif self.origin.converter is Converter.DYNAMO:
            only_if(not torch_trace(node, "fx_node") and not re.match("node_[a-z]", node.name or ""))
            self.advice = f"If scatter_reduce(mean) was meant, {EXPORT_AGAIN}"
        else:
            only_if(scatters.read(facts, node))
            if self.origin.converter is Converter.PADDLE2ONNX:
                self.advice = (
                    'paddle2onnx writes the same for put_along_axis(reduce="mul"), which is then wrong'
                )
        only_if(repeats.may_repeat(facts, node))

    def effect(self) -> str:
        return "it is an overwrite: of updates that share an index, only the last counts"
