"""ScatterElements and ScatterND that reduce whole rows, into ScatterReduce."""

import math

import ml_dtypes
import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.analysis.sizes import product
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.scatters import Scatter
from onnx_segops.passes.rewrite.rules._writing import counted
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site
from onnx_segops.schemas.types import DTYPES, FLOAT, NUMBER, type_name

_OPPOSITE = {"max": "min", "min": "max"}


def _rewrite(site: Site) -> ir.Value | None:
    facts, op = site.facts, site.op
    if scatters.reduction_of(site.node) == "none":
        return None
    found = scatters.read(facts, site.node)
    if found is None or found.initial is None:
        raise NearMiss(scatters.why_not_rows(facts, site.node))
    element_type = facts[found.initial].element_type
    if element_type not in NUMBER:
        raise NearMiss(f"ScatterReduce does not take {type_name(element_type)}")

    base, include, bound = _starting_point(site, found, found.initial)
    data, index = _rows(site, found)
    fill = facts[base].fill
    if fill is None or (include and fill != _neutral(found.reduction, element_type)):
        start = {"include_initial": None if include else 0}
        result = op.ScatterReduce(
            data, index, None, base, reduction=found.reduction, wrap_negative=1, **start
        )
    else:
        empty = None if fill == int(found.reduction == "prod") else site.scalar(fill, base)
        count = site.size(found.count)
        result = counted(
            op.ScatterReduce(data, index, count, None, empty, reduction=found.reduction, wrap_negative=1)
        )
    if bound is None:
        return result
    # The segments started from the last finite number, which infinite data does not get past.
    limit = site.scalar(bound, base)
    if fill is None or math.isinf(fill):
        limit = op.call(_OPPOSITE[found.reduction].title(), base, limit)
    return op.call(found.reduction.title(), result, limit)


def _starting_point(site: Site, found: Scatter, base: ir.Value) -> tuple[ir.Value, bool, float | None]:
    """The rows that the reduction starts from, whether they take part, and a bound on the results.

    ``include_self=False`` is exported as two steps, of which the first resets the rows that are hit.
    """
    facts = site.facts
    first = scatters.scatter(facts, base)
    if first is None or first.initial is None or first.node.op_type == "GatherScatterReduce":
        return base, True, None
    if not (first.include_initial and scatters.same_segments(facts, first, found)):
        return base, True, None
    if scatters.bounded_by_extreme(facts, first, found):
        return first.initial, True, None
    element_type, reset = facts[base].element_type, facts[first.data].fill
    if reset is None or first.reduction not in ("none", _OPPOSITE.get(found.reduction)):
        return base, True, None
    if reset == _neutral(found.reduction, element_type):
        return first.initial, False, None
    if element_type in FLOAT and first.reduction != "none":
        largest = float(ml_dtypes.finfo(DTYPES[element_type]).max)
        if reset == (-largest if found.reduction == "max" else largest):
            return first.initial, False, reset
    return base, True, None


def _neutral(reduction: str, element_type: int) -> float:
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if element_type in FLOAT:
        return -math.inf if reduction == "max" else math.inf
    limits = ml_dtypes.iinfo(DTYPES[element_type])
    return limits.min if reduction == "max" else limits.max


def _rows(site: Site, found: Scatter) -> tuple[ir.Value, ir.Value]:
    """The updates as [T, ...] and the index as [T]."""
    facts = site.facts
    base, index, _ = (facts[value].shape or () for value in operands(site.node))
    if site.node.op_type != "ScatterND":
        column = idioms.constant_column(facts, found.index)
        if column is not None and idioms.along(facts, operands(site.node)[1], 0) is None:
            return found.data, site.op.constant(column)
        return found.data, site.vector(
            found.index, None if facts[found.index].size == index[0] else facts[found.data].rows
        )
    if len(index) == 2:
        return found.data, site.vector(found.index)
    shape = site.shape([product(index), *base[1:]])
    return site.op.Reshape(found.data, shape, allowzero=1), site.vector(found.index)


FUSION = Fusion(2, ("ScatterElements", "ScatterND"), _rewrite)
