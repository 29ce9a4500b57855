import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import kind, operands
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import repeats, scatters
from onnx_segops.passes.patterns.expressions import one_of, v
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.hazards._writing import summed
from onnx_segops.passes.rewrite.rule import only_if, require


class SumAsOverwrite(Hazard):
    """torch's legacy exporter writes ``base + overwrite(zeros_like(base))`` for index_add and
    index_put(accumulate=True), and before opset 16 for scatter_add.

    A model may spell out the same. The two differ only where torch leaves an overwrite undefined, unless all
    updates are alike, as in a mask.
    """

    name = "sum-as-overwrite"
    converters = Converter.LEGACY
    pattern = v.base + (v.written & one_of(*scatters.STANDARD)(0))
    advice = f"Use scatter_add at opset 16 or later, or {EXPORT_AGAIN}"
    change = "It now adds them all"
    base: ir.Value
    written: ir.Value

    @property
    def culprit(self) -> ir.Node:
        return self.scatter

    def check(self) -> None:
        facts, scatter = self.facts, self.written.producer()
        only_if(self.written is self.node.inputs[1] and len(self.written.uses()) == 1)
        only_if(kind(scatter) in scatters.STANDARD and not self.written.is_graph_output())
        assert scatter is not None
        self.scatter = scatter
        self.zeros, self.index, self.updates = operands(scatter)
        only_if(scatters.reduction_of(scatter) == "none" and self._has_the_exporters_zeros())
        # index_add expands its updates, and then its index to their shape.
        is_index_add = kind(self.updates.producer()) == kind(self.index.producer()) == "Expand"
        is_index_add |= kind(self.updates.producer()) == "Expand" and facts[self.index].constant is not None
        is_onto_zeros = facts[self.base].fill == 0
        only_if(scatter.op_type == "ScatterND" or self.origin.opset < 16 or is_index_add or is_onto_zeros)
        only_if(repeats.may_repeat(facts, scatter))
        is_mask = facts[self.updates].fill is not None and not is_onto_zeros
        if is_mask and not (
            is_index_add and _measured(operands(self.index.producer() or scatter)[-1]) is self.updates
        ):
            self.kind = "risk"

    def _has_the_exporters_zeros(self) -> bool:
        facts, made = self.facts, self.zeros.producer()
        own, wanted = facts[self.zeros].shape, facts[self.base].shape
        self.is_alike = own is not None and own == wanted
        if kind(made) == "ConstantOfShape" and (like := _measured(operands(made)[0])):  # type: ignore[arg-type]
            self.is_alike = facts.are_equal(like, self.base)
            # The exporter measures the tensor that the model writes to, never the zeros that it adds itself.
            is_the_models = any(kind(reader) == "Shape" for reader in self.zeros.consumers())
            return self.is_alike and (facts[self.base].fill == 0 or not is_the_models)
        if facts[self.zeros].constant is None and kind(made) != "ConstantOfShape":
            return False
        if own is None or wanted is None:
            return True
        pairs = zip(own, wanted, strict=False)
        return len(own) == len(wanted) and all(
            a == b or (a != 1 and not isinstance(b, int)) for a, b in pairs
        )

    def effect(self) -> str:
        verb = "was" if self.kind == "wrong" else "may have been"
        return (
            f"a sum, such as index_add or scatter_add, {verb} exported as an overwrite: of updates that "
            "share an index, only the last counts"
        )

    def replace(self) -> ir.Value:
        require(self.kind == "wrong", "all its updates are alike, so it may be meant as a mask")
        start = self.base if self.is_alike else self.zeros
        if self.scatter.op_type != "ScatterND" and self.facts[self.updates].fill is not None:
            # The exporter folds constant updates to one row.
            self.updates = self.op.Expand(self.updates, self.op.Shape(self.index))
        total = summed(self, self.scatter, start, self.index, self.updates)
        return total if self.is_alike else self.op.Add(self.base, total)


def _measured(shape: ir.Value) -> ir.Value | None:
    """Follows the nodes as they stand, since equal shapes do not tell who wrote them."""
    node = shape.producer()
    return operands(node)[0] if node is not None and kind(node) == "Shape" else None
