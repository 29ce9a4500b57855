import re

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import attribute, kind, operands
from onnx_segops.passes.analysis.origin import Converter, torch_trace
from onnx_segops.passes.patterns import repeats, scatters
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.hazards._writing import converted, filled, scatter_like, sum_type
from onnx_segops.passes.rewrite.rule import only_if, require
from onnx_segops.schemas.types import FLOAT, NUMBER

_CALL = re.compile(r"aten\.scatter_reduce_?\.two\]\(args = \(.*, mean\)")
_NAME = re.compile(r"(node_)?scatter_reduce(_\d+)?")


class MeanAsOverwrite(Hazard):
    """torch's dynamo exporter writes scatter_reduce(mean) as an overwrite, after one with zeros if
    ``include_self=False``. Without that step, only the node's metadata or names tell it from ``scatter``.
    """

    name = "mean-as-overwrite"
    converters = Converter.DYNAMO
    pattern = op.ScatterElements(v.base, v.index, v.updates)
    advice = f"Divide a sum by a count, or {EXPORT_AGAIN}"
    change = "It now takes their mean"
    base: ir.Value
    index: ir.Value
    updates: ir.Value

    def check(self) -> None:
        node, call = self.node, torch_trace(self.node, "fx_node")
        only_if(scatters.reduction_of(node) == "none")
        only_if(self.facts[self.updates].fill != 0 or "include_self: False" not in call)  # The first step.
        is_reset = self._resets(self.base.producer(), node)
        if call:
            only_if(_CALL.search(call))
        elif re.match("node_[a-z]", node.name or ""):  # Named after torch's operator.
            only_if(_NAME.fullmatch(node.name or ""))
        else:
            only_if(is_reset or _NAME.fullmatch(node.outputs[0].name or ""))
        self.include_self = not is_reset and "include_self: False" not in call
        # The exporter folds the first step if it can.
        is_folded = all(self.facts[value].constant is not None for value in (self.base, self.index))
        self.is_told = bool(call) or is_reset or not is_folded
        only_if(self.include_self or repeats.may_repeat(self.facts, node))

    def _resets(self, first: ir.Node | None, then: ir.Node) -> bool:
        """Whether ``first`` zeroes the places that ``then`` writes to, as a part of the same call."""
        if first is None or not kind(first) == kind(then) == "ScatterElements":
            return False
        _, index, zeros = operands(first)
        return (
            then.inputs[0] is first.outputs[0]
            and torch_trace(first, "fx_node") == torch_trace(then, "fx_node")
            and not _NAME.fullmatch(first.name or "")
            and (scatters.reduction_of(first), self.facts[zeros].fill) == ("none", 0)
            and attribute(first, "axis", 0) == attribute(then, "axis", 0)
            and self.facts.are_equal(index, operands(then)[1])
        )

    def effect(self) -> str:
        return (
            f"scatter_reduce(mean, include_self={self.include_self}) was exported as an overwrite: of "
            "updates that share an index, only the last counts"
        )

    def replace(self) -> ir.Value:
        require(self.is_told, "the graph does not tell whether include_self was set")
        op, own = self.op, self.facts[self.base].element_type
        require(own in NUMBER, "its data are not known to be of a usual number type")
        wide = sum_type(own)
        base, updates = (converted(self, value, own, wide) for value in (self.base, self.updates))
        sums = scatter_like(self, self.node, "add", base, self.index, updates)
        zeros, ones = filled(self, 0, wide, op.Shape(base)), filled(self, 1, wide, op.Shape(updates))
        hits, one = scatter_like(self, self.node, "add", zeros, self.index, ones), op.constant(1, wide)
        counts = op.Add(hits, one) if self.include_self else op.Max(hits, one)
        if own not in FLOAT:  # torch rounds down, and Div towards zero.
            sums = op.Sub(sums, op.Mod(sums, counts))
        return converted(self, op.Div(sums, counts), wide, own)
