import re

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import kind, operands
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import repeats
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.terms import fill
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.hazards._writing import summed
from onnx_segops.passes.rewrite.rule import only_if


class ScatterNdAsOverwrite(Hazard):
    """``tf.scatter_nd`` adds, and tf2onnx writes an overwrite of zeros.

    ``tensor_scatter_nd_update`` of zeros means that. The node's name tells them apart, or else that tf2onnx
    made the zeros itself: it then numbers their node, and does not measure a tensor for their shape.
    """

    name = "sum-as-overwrite"
    converters = Converter.TF2ONNX
    pattern = op.ScatterND(v.zeros & fill(0), v.index, v.updates, reduction="none")
    change = "It now adds them all"
    zeros: ir.Value
    index: ir.Value
    updates: ir.Value

    def check(self) -> None:
        only_if(
            re.search(r"(^|/)ScatterNd(_\d+)?$", self.node.name or "") or self._has_the_converters_zeros()
        )
        only_if(repeats.may_repeat(self.facts, self.node))

    def _has_the_converters_zeros(self) -> bool:
        made = self.zeros.producer()
        # A scatter that tf2onnx has numbered is part of one of its templates.
        if made is None or re.search(r"TensorScatter|ScatterND__\d+$", self.node.name or ""):
            return False
        is_numbered = re.fullmatch(r"ConstantOfShape__\d+", made.name or "")
        return bool(is_numbered) and kind(operands(made)[0].producer()) != "Shape"

    def effect(self) -> str:
        return (
            "tf.scatter_nd was exported as an overwrite: of updates that share an index, only the last counts"
        )

    def replace(self) -> ir.Value:
        return summed(self, self.node, self.zeros, self.index, self.updates)
