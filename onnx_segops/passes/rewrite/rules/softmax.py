"""Max, subtract, exp, sum and divide over one index, into ScatterSoftmax."""

import math

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import either_order, operands
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.scatters import Scatter
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site
from onnx_segops.schemas.types import DTYPES


def _rewrite(site: Site) -> ir.Value | None:
    facts = site.facts
    numerator, denominator = operands(site.node)
    power = facts.made_by(numerator, "Exp")
    if power is None:
        return None
    total, epsilon = _per_row(facts, denominator, "Add")
    if total is None or total.reduction != "sum" or total.data is not facts.same(numerator):
        return None
    shift = facts.made_by(operands(power)[0], "Sub")
    peak, floor = (None, None) if shift is None else _per_row(facts, operands(shift)[1], "Max")
    if (
        shift is None
        or peak is None
        or peak.reduction != "max"
        or peak.data is not facts.same(operands(shift)[0])
    ):
        raise NearMiss(
            "a softmax that does not subtract each segment's maximum overflows where ours does not"
        )
    if not scatters.same_segments(facts, total, peak) or not total.starts_from(facts, 0):
        raise NearMiss("the maximum and the sum are not known to cover the same rows")

    limits = ml_dtypes.finfo(DTYPES[facts[peak.data].element_type])
    if not 0 <= (epsilon or 0) <= float(limits.eps):
        raise NearMiss(f"it adds {epsilon:g} to the sum, which changes the result")
    start = -math.inf if peak.initial is None or not peak.include_initial else facts[peak.initial].fill
    # numpy's maximum keeps a NaN, which then passes no test below.
    least = math.nan if start is None else float(np.maximum(start, -math.inf if floor is None else floor))
    if least == 0 and epsilon:
        return _with_extra_rows(site, peak, math.log(epsilon))
    if not least <= float(limits.min):
        raise NearMiss("its maximum has a lower bound, so it underflows where a softmax does not")
    result = site.op.ScatterSoftmax(
        peak.data, site.vector(peak.index, site.facts[peak.data].rows), site.size(peak.count), wrap_negative=1
    )
    if least == -math.inf or not epsilon:
        return result
    # A segment that is all -inf gives 0 / epsilon here, where a softmax gives NaN.
    masked = site.op.Equal(peak.data, site.scalar(-math.inf, peak.data))
    return site.op.Where(masked, site.scalar(0, peak.data), result)


def _per_row(facts: Facts, value: ir.Value, step: str) -> tuple[Scatter | None, float | None]:
    """A scatter read back through its own index, and a constant that ``step`` applies before or after."""
    value, after = _without_constant(facts, value, step)
    rows = idioms.lookup(facts, value)
    if rows is None:
        return None, None
    table, before = _without_constant(facts, rows.table, step)
    found = scatters.scatter(facts, table)
    if found is None or found.node.op_type != "ScatterReduce" or (before is not None and after is not None):
        return None, None
    if not scatters.same_index(facts, found.index, rows.index):
        return None, None
    return found, after if before is None else before


def _without_constant(facts: Facts, value: ir.Value, step: str) -> tuple[ir.Value, float | None]:
    for kept, other in either_order(facts.made_by(value, step)):
        if facts[other].fill is not None and facts[kept].shape == facts[value].shape:
            return kept, facts[other].fill
    return value, None


def _with_extra_rows(site: Site, peak: Scatter, logit: float) -> ir.Value:
    """With maxima clamped at zero, the epsilon outweighs a segment of very negative values.

    It then acts as one more row, of value log(epsilon). In other segments that row is lost in rounding.
    """
    op, data = site.op, site.facts[peak.data]
    if not data.shape:
        raise NearMiss("the rank of its input is not known")
    count = site.size(peak.count)
    rows = op.Expand(site.scalar(logit, peak.data), site.shape([peak.count, *data.shape[1:]]))
    segments = op.Cast(op.Range(0, count, 1), to=site.facts[peak.index].element_type)
    index = op.Concat(site.vector(peak.index, site.facts[peak.data].rows), segments, axis=0)
    padded = op.ScatterSoftmax(op.Concat(peak.data, rows, axis=0), index, count, wrap_negative=1)
    return op.Slice(padded, [0], site.shape(data.shape[:1]))


FUSION = Fusion(3, ("Div",), _rewrite)
