import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import idiom, v
from onnx_segops.passes.patterns.terms import lookup
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.hazards._writing import filled
from onnx_segops.passes.rewrite.rule import only_if, require


class FrozenOffsets(Hazard):
    """``arange(n) - offsets[batch]`` with constant offsets.

    PyTorch Geometric's to_dense_batch fills them in through ``out=``, which the legacy exporter misses: it
    keeps the zeros that they start as.
    """

    name = "frozen-offsets"
    converters = Converter.LEGACY
    pattern = (v.positions & idiom(idioms.range_limit, "Range")()) - lookup(table=v.offsets, index=v.batch)
    advice = f"Use the dynamo exporter, or {EXPORT_AGAIN}"
    change = "They are now computed from the index"
    positions: ir.Value
    offsets: ir.Value
    batch: ir.Value

    def check(self) -> None:
        offsets = self.facts[self.offsets]
        only_if(offsets.rank == 1 and self.facts[self.batch].constant is None)
        only_if(offsets.constant is not None or offsets.fill == 0)
        self.kind = "wrong" if offsets.fill == 0 else "risk"

    def effect(self) -> str:
        if self.kind == "risk":
            return "the segments' offsets are constant, so rows go to the wrong places if the lengths change"
        return "the segments' offsets were frozen at export, so rows go to the wrong places"

    def replace(self) -> ir.Value:
        require(self.kind == "wrong", "they may be meant")
        op, batch = self.op, self.vector(self.batch)
        zeros = filled(self, 0, TensorProto.INT64, op.Sub(op.Shape(self.offsets), 1))
        ones = filled(self, 1, TensorProto.INT64, op.Shape(batch))
        starts = op.CumSum(op.ScatterElements(zeros, batch, ones, reduction="add"), 0, exclusive=1)
        return op.Sub(self.positions, op.Gather(op.CastLike(starts, self.positions), batch))
