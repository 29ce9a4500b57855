import math
from dataclasses import dataclass

import onnx_ir as ir

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.patterns.expressions import idiom, one_of, op, v
from onnx_segops.passes.patterns.scatters import Scatter, any_scatter
from onnx_segops.passes.patterns.terms import fill
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if, require
from onnx_segops.passes.rewrite.rules._writing import changed
from onnx_segops.schemas.types import FLOAT

_ONES = op.ScatterReduce().read(scatters.read_any, v.ones, data=1, reduction="sum")
# Paddle writes the largest float where a clip has no upper bound.
_NO_LIMIT = fill().read(lambda facts, limit: limit if limit >= 2**63 else None) | None
# A step that passes counts on, adds ``extra`` to them, or turns 0 into ``least``.
_STEP = (
    one_of(*RESHAPES, *CASTS, "Expand")(v.counts)
    | v.counts + fill(v.extra)
    | op.Max(v.counts, fill(v.least))
    | op.Clip(v.counts, fill(v.least), _NO_LIMIT)
    | op.Where(op.Equal(v.counts, 0) | op.Less(v.counts, 1), fill(1, v.least), v.counts)
).named("node")


@dataclass(frozen=True)
class _Count:
    """The number of rows in each segment of ``ones``, plus ``extra``; ``least`` if that is 0."""

    ones: Scatter
    extra: float = 0
    least: float = 0


def _count(facts: Facts, value: ir.Value) -> _Count | None:
    if found := _ONES.match(facts, value):
        return next((_Count(found.ones, k) for k in (0, 1) if found.ones.starts_from(facts, k)), None)
    if not (step := _STEP.match(facts, value)):
        return None
    extra, least, kind = getattr(step, "extra", 0), getattr(step, "least", 0), step.node.op_type
    before, after = facts[step.counts], facts[value]
    if (
        before.rows is None
        or before.rows != after.rows
        or (kind not in RESHAPES and before.rank != after.rank)
    ):
        return None
    if not (0 <= extra <= 1 and 0 <= least <= 1) or (kind in CASTS and after.element_type not in FLOAT):
        return None
    inner = _count(facts, step.counts)
    if inner is None or (inner.least and (extra or kind == "Where")):
        return None
    return _Count(inner.ones, inner.extra + extra, max(inner.least, least))


class Mean(Rewrite):
    """A scattered sum of floats, divided by a scattered count of the same rows, is one reduction."""

    name = "mean"
    stage = Stage.COMBINATIONS
    pattern = (v.sums & any_scatter(v.total, reduction="sum")) / (v.counts & idiom(_count)(v.count))
    sums: ir.Value
    counts: ir.Value
    total: Scatter
    count: _Count

    def check(self) -> None:
        facts, sums, both = self.facts, self.facts[self.sums], (self.total, self.count.ones)
        only_if(sums.element_type in FLOAT)
        require(
            scatters.same_segments(facts, *both),
            "the sum and the count are not known to use the same index and number of segments",
        )
        summed, counted = (facts[scatters.inputs_by_name(s.node)["index"] or s.index].size for s in both)
        require(summed == counted, "the sum and the count are not known to cover the same number of rows")
        require(
            facts[self.counts].rank == sums.rank and facts[self.node.outputs[0]].shape == sums.shape,
            "the counts are not known to line up with the rows of the sum",
        )
        if self.total.initial is None:
            agree = self.count.extra == 0 and self.total.starts_from(facts, 0)
        elif self.total.include_initial:
            agree = self.count.extra == 1
        else:
            agree = self.count.extra == 0 and self.count.least == 1
        require(agree, "the count does not match what the sum starts from")

    def replace(self) -> ir.Value:
        if self.total.initial is not None:
            return changed(self, self.total.node, reduction="mean")
        empty = None if self.count.least else self.scalar(math.nan, self.sums)
        return changed(self, self.total.node, reduction="mean", empty_value=empty)
