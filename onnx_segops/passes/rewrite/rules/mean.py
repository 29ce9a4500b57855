"""A scattered sum divided by a scattered count, into a mean."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, either_order, operands, optional
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.patterns.scatters import Scatter
from onnx_segops.passes.rewrite.rules._writing import changed
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site
from onnx_segops.schemas.types import FLOAT


@dataclass(frozen=True)
class _Count:
    """The number of rows in each segment of ``ones``, plus ``extra``; ``least`` if that is 0."""

    ones: Scatter
    extra: float = 0
    least: float = 0


def _rewrite(site: Site) -> ir.Value | None:
    facts = site.facts
    dividend, divisor = operands(site.node)
    total = scatters.scatter(facts, dividend)
    if total is None or total.node.op_type not in scatters.OURS or total.reduction != "sum":
        return None
    count = _count(facts, divisor)
    if count is None or facts[dividend].element_type not in FLOAT:
        return None
    if not scatters.same_segments(facts, total, count.ones):
        raise NearMiss("the sum and the count are not known to use the same index and number of segments")
    indices = [scatters.inputs_by_name(found.node)["index"] or found.index for found in (total, count.ones)]
    if facts[indices[0]].size != facts[indices[1]].size:
        raise NearMiss("the sum and the count are not known to cover the same number of rows")
    if (
        facts[divisor].rank != facts[dividend].rank
        or facts[site.node.outputs[0]].shape != facts[dividend].shape
    ):
        raise NearMiss("the counts are not known to line up with the rows of the sum")
    if count.extra == 0 and total.initial is None and total.starts_from(facts, 0):
        empty = None if count.least else site.scalar(math.nan, dividend)
        return changed(site, total.node, reduction="mean", empty_value=empty)
    if count.extra == 1 and total.initial is not None and total.include_initial:
        return changed(site, total.node, reduction="mean")
    if count.extra == 0 and count.least == 1 and total.initial is not None and not total.include_initial:
        return changed(site, total.node, reduction="mean")
    raise NearMiss("the count does not match what the sum starts from")


def _count(facts: Facts, value: ir.Value) -> _Count | None:
    ones = scatters.scatter(facts, value)
    if ones is not None:
        if ones.node.op_type != "ScatterReduce" or ones.reduction != "sum" or facts[ones.data].fill != 1:
            return None
        return next((_Count(ones, extra) for extra in (0, 1) if ones.starts_from(facts, extra)), None)
    node = facts.made_by(value, *RESHAPES, *CASTS, "Expand", "Max", "Clip", "Where", "Add")
    step = None if node is None else _step(facts, node)
    if node is None or step is None:
        return None
    source, extra, least = step
    before, after = facts[source], facts[value]
    if (
        before.rows is None
        or before.rows != after.rows
        or (node.op_type not in RESHAPES and before.rank != after.rank)
    ):
        return None
    if node.op_type in CASTS and after.element_type not in FLOAT:
        return None
    inner = _count(facts, source)
    if inner is None or (inner.least and (extra or node.op_type == "Where")):
        return None
    return _Count(inner.ones, inner.extra + extra, max(inner.least, least))


def _step(facts: Facts, node: ir.Node) -> tuple[ir.Value, float, float] | None:
    """The counts that go into the node, what it adds to them, and what it turns 0 into."""
    first = operands(node)[0]
    if node.op_type in ("Add", "Max"):
        for counts, other in either_order(node):
            if (number := facts[other].fill) is not None and 0 <= number <= 1:
                return (counts, number, 0) if node.op_type == "Add" else (counts, 0, number)
        return None
    if node.op_type == "Clip":
        low = optional(node, 1)
        number = None if low is None or optional(node, 2) else facts[low].fill
        return (first, 0, number) if number is not None and 0 <= number <= 1 else None
    if node.op_type == "Where":
        _, replacement, counts = operands(node)
        test = facts.made_by(first, "Equal", "Less")
        if (
            test is None
            or facts[replacement].fill != 1
            or facts.same(operands(test)[0]) is not facts.same(counts)
        ):
            return None
        return (counts, 0, 1) if facts[operands(test)[1]].fill == int(test.op_type == "Less") else None
    return first, 0, 0


FUSION = Fusion(3, ("Div",), _rewrite)
