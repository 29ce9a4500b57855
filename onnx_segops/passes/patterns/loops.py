"""Reads a Loop as ``for i in range(n)``, with one result per iteration."""

from dataclasses import dataclass

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, kind, operands, optional
from onnx_segops.passes.analysis.sizes import Size


@dataclass(frozen=True)
class Iterations:
    """``item`` is the result of iteration ``counter`` of ``count``. Items are stacked, or else joined."""

    loop: ir.Node
    counter: Size
    count: Size
    item: ir.Value
    stacked: bool

    def is_invariant(self, value: ir.Value) -> bool:
        """Whether the value comes from outside the loop."""
        body = attribute(self.loop, "body")
        return value.graph is not body and value.graph not in set(body.subgraphs())


def iterations(facts: Facts, node: ir.Node) -> Iterations | None:
    """Reads a Loop with one scan output, or a ConcatFromSequence of a list that a Loop appends to."""
    result = node.outputs[0] if kind(node) == "Loop" else facts.same(operands(node)[0])
    loop = result.producer()
    if loop is None or kind(loop) != "Loop" or (bounds := _bounds(facts, loop)) is None:
        return None
    body, position = attribute(loop, "body"), result.index() or 0
    item = body.outputs[1 + position]
    if loop is node:
        return Iterations(loop, *bounds, item, stacked=True) if len(body.inputs) == 2 else None
    append = facts.made_by(item, "SequenceInsert")
    if (
        append is None
        or optional(append, 2)
        or not facts.made_by(optional(loop, 2 + position), "SequenceEmpty")
    ):
        return None
    if facts.same(operands(append)[0]) is not body.inputs[2 + position] or attribute(node, "axis") != 0:
        return None
    return Iterations(loop, *bounds, operands(append)[1], stacked=bool(attribute(node, "new_axis", 0)))


def counted_while(facts: Facts, loop: ir.Node) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """The counter, start and end of ``i = start; while i < end: i += 1``."""
    body = attribute(loop, "body")
    first, again = facts.made_by(optional(loop, 1), "Less"), facts.made_by(body.outputs[0], "Less")
    if optional(loop, 0) is not None or first is None or again is None:
        return None
    start, end = operands(first)
    for given, counter, following in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
        now = facts[counter].scalar
        if given is None or now is None or None in (facts[start].scalar, facts[end].scalar):
            continue
        found = [facts[value].scalar for value in (given, following, *operands(again))]
        if found == [facts[start].scalar, now + 1, now + 1, facts[end].scalar]:
            return counter, start, end
    return None


def _bounds(facts: Facts, loop: ir.Node) -> tuple[Size, Size] | None:
    body, limit, condition = attribute(loop, "body"), optional(loop, 0), optional(loop, 1)
    if limit is not None:
        goes_on = facts[body.outputs[0]].fill == 1 or facts.same(body.outputs[0]) is body.inputs[1]
        if not goes_on or (condition is not None and facts[condition].fill != 1):
            return None
        counter, count = facts[body.inputs[0]].scalar, facts[limit].scalar
    else:
        found = counted_while(facts, loop) or _surely_entered(facts, loop)
        if found is None or facts[found[1]].scalar != 0:
            return None
        counter, count = facts[found[0]].scalar, facts[found[2]].scalar
    return None if counter is None or count is None else (counter, count)


def _surely_entered(facts: Facts, loop: ir.Node) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """With static shapes, exporters fold the first test into a constant."""
    body, condition = attribute(loop, "body"), optional(loop, 1)
    again = facts.made_by(body.outputs[0], "Less")
    if again is None or condition is None or facts[condition].fill != 1:
        return None
    tested, end = operands(again)
    for given, counter, following in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
        now, count = facts[counter].scalar, facts[end].scalar
        steps = now is not None and facts[following].scalar == facts[tested].scalar == now + 1
        if given is not None and steps and isinstance(count, int) and count > 0:
            return counter, given, end
    return None
