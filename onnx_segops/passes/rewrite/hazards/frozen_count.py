import re

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import descendants, kind, label, operands
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.patterns.expressions import one_of, v
from onnx_segops.passes.patterns.scatters import Scatter
from onnx_segops.passes.patterns.terms import fill
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.hazards._writing import filled, scatter_like
from onnx_segops.passes.rewrite.rule import only_if, require

# PyTorch Geometric's names for the vector that gives each node's graph.
_BATCH = re.compile(r"(\w+_)?batch(\.\d+)?")
_SIDE_BY_SIDE = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Where", "Concat")


class FrozenCount(Hazard):
    """The legacy exporter makes a constant of ``int(index.max()) + 1``.

    A number that was given looks the same. So only a number of graphs is repaired, and the repair only adds
    segments: it changes no result that the model gave.
    """

    name = "frozen-count"
    converters = Converter.LEGACY
    resizes = True
    pattern = one_of(*scatters.STANDARD)(fill(v.start)).read(scatters.read, v.rows)
    advice = f"Pass it as a size, or {EXPORT_AGAIN}"
    rows: Scatter
    start: float

    def check(self) -> None:
        rows, result = self.rows, self.node.outputs[0]
        only_if(isinstance(rows.count, int) and not isinstance(self.facts[rows.index].size, int))
        # An overwrite counts if it is the first step of a reduction. Offsets are no result.
        after = {kind(reader) for reader in result.consumers()}
        only_if((rows.reduction != "none" or "ScatterElements" in after) and after != {"CumSum"})
        self.kind = "risk"
        self.change = (
            f"It now grows with the index. It stays at least {rows.count}, which may have been given"
        )

    def effect(self) -> str:
        return (
            f"the number of segments is frozen at {self.rows.count}. If it came from the example input, as "
            "int(index.max()) + 1 does, an index with more segments fails, and one with fewer gets extra rows"
        )

    def replace(self) -> ir.Value:
        op, rows, (base, index, updates) = self.op, self.rows, operands(self.node)
        is_batch = rows.index in self.facts.declared.inputs and _BATCH.fullmatch(rows.index.name or "")
        require(is_batch, "the number may be meant")
        key = f"segops.holds.{rows.count}"  # One search serves all the scatters by this index.
        if key not in rows.index.meta:
            rows.index.meta[key] = _other_holder(self.facts, rows)
        require(not rows.index.meta[key], f"{rows.index.meta[key]} may hold the same number")
        ids = op.Cast(self.vector(rows.index), to=TensorProto.INT64)
        count = op.Add(op.ReduceMax(op.Concat(ids, [rows.count - 1], axis=0)), 1)
        shape = op.Concat(count, op.Shape(base, start=1), axis=0)
        start = filled(self, self.start, self.facts[base].element_type, shape)
        reduction = {"sum": "add", "prod": "mul"}.get(rows.reduction, rows.reduction)
        return scatter_like(self, self.node, reduction, start, index, updates)


def _other_holder(facts: Facts, rows: Scatter) -> str:
    """A node that depends on the index, and has the number of segments in a constant or another operand."""
    after = dict.fromkeys(descendants([rows.index], set(), facts.scopes.owner))
    for result in after:
        if (node := result.producer()) is None:
            continue
        others = [value for value in operands(node) if value not in after]
        if kind(node) in ("Reshape", "Expand"):
            target = operands(node)[-1]
            joined = target.producer()
            first = operands(joined)[0] if joined is not None and kind(joined) == "Concat" else target
            if first not in after and (facts[first].content or ())[:1] == (rows.count,):
                return label(node)
        elif kind(node) in _SIDE_BY_SIDE and rows.count != 1:
            tensors = [facts[value] for value in others if facts[value].fill != 0 or kind(node) != "Add"]
            if any(t.rows == rows.count and t.rank == facts[result].rank for t in tensors):
                return label(node)
    return ""
