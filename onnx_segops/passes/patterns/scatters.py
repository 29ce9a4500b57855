"""Reads scatters, standard or ours, as reductions of whole rows."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands, optional
from onnx_segops.passes.analysis.sizes import Size, is_broadcast_of
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import Pattern, one_of, op
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.reductions import empty_value

STANDARD = ("ScatterElements", "ScatterND", "Scatter")
OURS = ("ScatterReduce", "GatherScatterReduce")
NEUTRAL = {"sum": 0, "prod": 1}
_REDUCTIONS = {"add": "sum", "mul": "prod"}


@dataclass(frozen=True)
class Scatter:
    """Row k of ``data`` goes to row ``index[k]`` of ``count`` rows. ``index`` has any shape, and
    may be one element for all rows.

    ``reduction`` is ``none`` for an overwrite. ``initial`` takes part only with ``include_initial``.
    Without ``initial``, an empty segment gives ``empty``, which is None if it is not a constant.
    A negative index counts from the end, unless the scatter ``drops_negative``.
    """

    node: ir.Node
    data: ir.Value
    index: ir.Value
    count: Size
    reduction: str
    initial: ir.Value | None
    include_initial: bool = True
    empty: float | None = None
    drops_negative: bool = False

    def starts_from(self, facts: Facts, number: float) -> bool:
        """Whether every segment starts from this number, which an empty one keeps."""
        if self.initial is None:
            return self.empty == number == NEUTRAL.get(self.reduction)
        return self.include_initial and facts[self.initial].fill == number


def reduction_of(node: ir.Node) -> str:
    given = attribute(node, "reduction", "none" if node.op_type in STANDARD else "sum")
    return _REDUCTIONS.get(given, given)


def why_not_rows(facts: Facts, node: ir.Node) -> str | None:
    """Why a standard scatter cannot be shown to move whole rows."""
    base, index, data = (facts[value].shape for value in operands(node))
    if (given := attribute(node, "reduction", "none")) not in ("none", "add", "mul", "max", "min"):
        return f"ONNX defines no reduction '{given}'"
    if not base or index is None or data is None:
        return "the rank of an input is not known; declare the shapes of the model's inputs"
    if node.op_type == "ScatterND":
        return None if index[-1:] == (1,) else "its indices are not known to pick whole rows"
    if (axis := idioms.axis_of(facts, node)) != 0:
        return f"it scatters along axis {axis}, not along rows"
    value = operands(node)[1]
    if idioms.along(facts, value, 0) is None and idioms.constant_column(facts, value) is None:
        return "its index may differ from column to column"
    if base[1:] not in (data[1:], index[1:]):
        return "its updates are not known to be as wide as its data"
    return None


def scatter(facts: Facts, value: ir.Value | None) -> Scatter | None:
    node = facts.made_by(value, *STANDARD, *OURS)
    return None if node is None else read(facts, node)


def read(facts: Facts, node: ir.Node) -> Scatter | None:
    """A scatter in which every row takes part."""
    return None if attribute(node, "drop_negative", 0) else read_any(facts, node)


def read_any(facts: Facts, node: ir.Node) -> Scatter | None:
    """For a GatherScatterReduce, ``data`` is the table. A constant index may have a column per column."""
    if node.op_type in STANDARD:
        if why_not_rows(facts, node):
            return None
        base, index, data = map(facts.same, operands(node))
        rows = idioms.along(facts, index, 0) if node.op_type != "ScatterND" else idioms.elements(facts, index)
        data = _without_trimming(facts, data, index)
        return Scatter(node, data, rows or index, facts[base].rows or 0, reduction_of(node), base)
    given = inputs_by_name(node)
    ids, initial, empty = given["index"], given["initial"], given["empty_value"]
    count = facts[node.outputs[0]].rows
    if count is None or ids is None:
        return None
    return Scatter(
        node,
        facts.same(operands(node)[0]),
        before_stretching(facts, ids),
        count,
        reduction_of(node),
        initial,
        bool(attribute(node, "include_initial", 1)),
        empty_value(reduction_of(node)) if empty is None else facts[empty].fill,
        bool(attribute(node, "drop_negative", 0)),
    )


def our_scatter(*whole: Any, **fields: Any) -> Pattern:
    """A term for patterns, whose keywords match the fields of a Scatter."""
    return one_of(*OURS)().read(read, *whole, **fields)


def any_scatter(*whole: Any, **fields: Any) -> Pattern:
    """As ``our_scatter``, for rewrites that keep ``drop_negative``."""
    return one_of(*OURS)().read(read_any, *whole, **fields)


def scatter_reduce(*whole: Any, **fields: Any) -> Pattern:
    """As ``our_scatter``, without a gather."""
    return op.ScatterReduce().read(read, *whole, **fields)


def _without_trimming(facts: Facts, data: ir.Value, index: ir.Value) -> ir.Value:
    """The legacy exporter trims the updates to the index's shape, even if that was expanded to theirs."""
    cut, wanted = facts.made_by(data, "Slice"), facts[index].shape
    if cut is None or len(cut.inputs) != 3 or not wanted:
        return data
    whole, starts, ends = (facts[value] for value in operands(cut))
    if not whole.shape or starts.fill != 0 or ends.content != wanted or whole.shape[1:] != wanted[1:]:
        return data
    return facts.same(operands(cut)[0]) if is_broadcast_of(wanted[0], whole.shape[0]) else data


def before_stretching(facts: Facts, index: ir.Value) -> ir.Value:
    """An index that was not known to be as long as the data has been through an Expand."""
    index = idioms.elements(facts, index)
    stretch = facts.made_by(index, "Expand")
    if stretch is None or facts[index].rank != 1:
        return index
    return before_stretching(facts, operands(stretch)[0])


def inputs_by_name(node: ir.Node) -> dict[str, ir.Value | None]:
    """The inputs of one of our operators."""
    return {spec.name: optional(node, k) for k, spec in enumerate(SIGNATURES[node.op_type].inputs)}


def same_segments(facts: Facts, a: Scatter, b: Scatter) -> bool:
    return (a.count, a.drops_negative) == (b.count, b.drops_negative) and facts.are_equal(a.index, b.index)


def bounded_by_extreme(facts: Facts, first: Scatter, then: Scatter) -> bool:
    """Whether ``first`` scatters the least of the values whose maxima ``then`` takes, or the reverse.

    PyTorch Geometric writes this for the legacy exporter. It has no effect on the result.
    """
    if first.reduction != then.reduction or then.reduction not in ("max", "min"):
        return False
    value = first.data
    while step := facts.made_by(value, "Expand"):
        value = operands(step)[0]
    if (padded := facts.made_by(value, "Add")) is not None:
        value = next((b for a, b in (operands(padded), operands(padded)[::-1]) if facts[a].fill == 0), value)
    whole = idioms.reduced_whole(facts, value, "ReduceMin" if then.reduction == "max" else "ReduceMax")
    return whole is idioms.elements(facts, then.data) and same_segments(facts, first, then)
