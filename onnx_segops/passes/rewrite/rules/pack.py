"""Padding by gathering ``starts[:, None] + arange(L)`` and masking, into PackSegments."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, either_order, operands, optional
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site
from onnx_segops.schemas.types import ANY, FLOAT


@dataclass(frozen=True)
class _Mask:
    """``steps[None, :] < lengths[:, None]``, or with ``inverted`` its negation."""

    steps: ir.Value
    lengths: ir.Value
    inverted: bool


def _rewrite(site: Site) -> ir.Value | None:
    facts, node = site.facts, site.node
    for gathered, condition, inverted, padding in _readings(node):
        rows = idioms.lookup(facts, gathered, index_rank=2)
        mask = _mask(facts, condition, facts[gathered].rank or 0) if rows else None
        if rows is None or mask is None or mask.inverted != inverted:
            continue
        fill = 0 if padding is None else facts[padding].fill
        shape, grid = facts[gathered].shape or (), (facts[mask.lengths].size, facts[mask.steps].size)
        if fill is None or facts[node.outputs[0]].shape != shape or shape[:2] != grid:
            raise NearMiss("it pads with more than one value, or is not known to keep the gathered shape")
        if facts[gathered].element_type not in ANY:
            return None
        if padding is None and not _is_finite(facts, rows.table):
            raise NearMiss(
                "it masks by multiplying, which pads with NaN beside infinite data; mask with where() instead"
            )
        length = _length(facts, mask)
        offsets = _offsets(site, _starts(facts, rows, mask), mask.lengths)
        pad_value = site.scalar(fill or None, gathered)
        return site.op.PackSegments(offsets, rows.table, pad_value, max_length=length, encoding="offsets")
    return None


def _readings(node: ir.Node) -> list[tuple[ir.Value, ir.Value, bool, ir.Value | None]]:
    """The gathered rows, the mask, whether it marks the padding, and the padding."""
    if node.op_type == "Mul":
        return [(rows, mask, False, None) for rows, mask in either_order(node)]
    mask, chosen, other = operands(node)
    return [(chosen, mask, False, other), (other, mask, True, chosen)]


def _mask(facts: Facts, value: ir.Value, rank: int) -> _Mask | None:
    inverted, shape = False, facts[value].shape
    if shape is None or len(shape) != rank:
        return None
    while step := facts.made_by(value, *RESHAPES, *CASTS, "Not", "Expand"):
        source, before = operands(step)[0], facts[operands(step)[0]].shape
        if before is None or before[:2] != shape[:2]:
            return None
        if step.op_type == "Expand" and len(before) != facts[value].rank:
            return None
        value, inverted = source, inverted != (step.op_type == "Not")
    test = facts.made_by(value, "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    if test is None:
        return None
    a, b = operands(test)[:: 1 if test.op_type in ("Less", "GreaterOrEqual") else -1]
    steps, lengths = (idioms.along(facts, side, axis, facts[value].rank) for side, axis in ((a, 1), (b, 0)))
    if steps is None or lengths is None or not idioms.counts_up(facts, steps):
        return None
    if (facts[lengths].size, facts[steps].size) != shape[:2]:
        return None
    return _Mask(steps, lengths, inverted != test.op_type.endswith("OrEqual"))


def _length(facts: Facts, mask: _Mask) -> int | None:
    """``max_length``: None for the longest segment."""
    length, limit = facts[mask.steps].size, idioms.range_limit(facts, mask.steps)
    if isinstance(length, int):
        return length
    if limit is None or idioms.reduced_whole(facts, limit, "ReduceMax") is not mask.lengths:
        raise NearMiss("its padded length is neither a constant nor that of the longest segment")
    return None


def _starts(facts: Facts, rows: idioms.Lookup, mask: _Mask) -> ir.Value:
    positions = rows.index
    while (inner := _unclamped(facts, positions, rows, mask)) is not None:
        positions = idioms.elements(facts, inner)
    for column, row in either_order(facts.made_by(positions, "Add")):
        starts = idioms.along(facts, column, 0, 2)
        steps = idioms.along(facts, row, 1, 2)
        if facts[positions].rank == 2 and starts and steps and _same_steps(facts, steps, mask.steps):
            return starts
    raise NearMiss("the positions that it gathers are not known to be each segment's start plus a step")


def _unclamped(facts: Facts, positions: ir.Value, rows: idioms.Lookup, mask: _Mask) -> ir.Value | None:
    """The positions before a step that changes only those that are masked."""
    node, last = (
        facts.made_by(positions, "Clip", "Min", "Max", "Where", "Mul"),
        (facts[rows.table].rows or 0) - 1,
    )
    if node is None:
        return None
    if node.op_type == "Clip":
        low, high = optional(node, 1), optional(node, 2)
        harmless = (low is None or facts[low].scalar == 0) and (high is None or facts[high].scalar == last)
        return operands(node)[0] if harmless else None
    if node.op_type in ("Min", "Max"):
        bound = last if node.op_type == "Min" else 0
        return next((kept for kept, other in either_order(node) if facts[other].scalar == bound), None)
    for kept, condition, inverted, _ in _readings(node):
        own = _mask(facts, condition, 2)
        if (
            own
            and (own.lengths, own.inverted) == (mask.lengths, inverted)
            and _same_steps(facts, own.steps, mask.steps)
        ):
            return kept
    return None


def _same_steps(facts: Facts, steps: ir.Value, known: ir.Value) -> bool:
    return idioms.counts_up(facts, steps) and facts[steps].size == facts[known].size


def _offsets(site: Site, starts: ir.Value, lengths: ir.Value) -> ir.Value:
    """Offsets rather than lengths, because the rows may go on past the last segment."""
    facts, op = site.facts, site.op
    difference, spans = facts.made_by(starts, "Sub"), facts.made_by(lengths, "Sub")
    if spans is not None and (head := idioms.row_slice(facts, starts)) and facts[head[0]].rank == 1:
        tail, subtracted = idioms.row_slice(facts, operands(spans)[0]), facts.same(operands(spans)[1])
        if head[1:] == (0, -1) and tail == (head[0], 1, TO_THE_END) and subtracted is starts:
            return head[0]
    sums = [idioms.running_sum(facts, starts, exclusive=1)]
    if difference is not None and idioms.elements(facts, operands(difference)[1]) is lengths:
        sums.append(idioms.running_sum(facts, operands(difference)[0]))
    if lengths not in sums or facts[starts].size != facts[lengths].size:
        raise NearMiss("its segments are not known to follow one another")
    return op.Concat([0], op.CumSum(op.Cast(site.vector(lengths), to=TensorProto.INT64), 0), axis=0)


def _is_finite(facts: Facts, value: ir.Value) -> bool:
    if facts[value].element_type not in FLOAT:
        return True
    if (picked := facts.made_by(value, "Gather", "GatherND", *RESHAPES)) is not None:
        return _is_finite(facts, operands(picked)[0])
    array = facts[value].array
    return array is not None and bool(np.isfinite(array).all())


FUSION = Fusion(1, ("Mul", "Where"), _rewrite)
