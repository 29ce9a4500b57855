import onnx_ir as ir

from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import places
from onnx_segops.passes.patterns.expressions import v
from onnx_segops.passes.patterns.places import Padding
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.rule import only_if
from onnx_segops.passes.rewrite.rules.ragged_to_dense import RaggedToDense


class NoRowsToPad(Hazard):
    """tf2onnx's ``to_tensor`` takes the longest of no lines for the width, and that is negative."""

    name = "no-rows"
    converters = Converter.TF2ONNX
    pattern = places.OUTLINE.read(places.padding, v.found)
    kind = "risk"
    ends_with_rewrite = True
    change = "It now gives an empty batch"
    found: Padding

    def check(self) -> None:
        only_if(
            not all(sizes.is_positive(self.facts[level.segments].rows or 0) for level in self.found.levels)
        )

    def effect(self) -> str:
        return "it fails on a batch of no rows, which TensorFlow takes"

    def replace(self) -> ir.Value:
        packing = RaggedToDense(self.node, self.facts, self.op)
        packing.found = self.found
        packing.check()
        return packing.replace()
