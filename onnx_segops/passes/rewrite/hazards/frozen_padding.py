import onnx_ir as ir

from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import idiom, op, v
from onnx_segops.passes.patterns.terms import fill, lookup
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.rule import only_if

_PLACE = v.place & (idiom(idioms.range_limit, "Range")() - lookup())


class FrozenPadding(Hazard):
    """to_dense_batch sends the rows past a constant length to a slot that it drops."""

    name = "frozen-padding"
    converters = Converter.LEGACY
    pattern = op.Where(op.Less(_PLACE, fill(v.length)), v.place + v.batch * fill(v.length), fill(v.slots))
    kind = "risk"
    advice = (
        "It cannot be repaired: the graph is the same whether batch_size and max_num_nodes were given or "
        f"came from the example input. Give both, or {EXPORT_AGAIN}"
    )
    batch: ir.Value
    length: int
    slots: int

    def check(self) -> None:
        only_if(self.length > 0 and self.facts[self.batch].constant is None)

    def effect(self) -> str:
        return (
            f"the padded batch is frozen at {self.slots // self.length} segments of {self.length} rows: more "
            "segments fail, and longer ones are cut"
        )
