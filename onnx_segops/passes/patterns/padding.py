"""Reads the inner Loop in which torch's dynamo exporter lists a bag's entries that are not padding."""

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, branch, either_order, operands
from onnx_segops.passes.analysis.sizes import Size


def skipped_entries(
    facts: Facts, positions: ir.Value, counter: ir.Value
) -> tuple[ir.Value, int, Size] | None:
    """Recognises ``[j for j in ... if wrap(ids[j]) != padding]``, where ``counter`` is j.

    Returns the ids, the padding, and what ``wrap`` adds to a negative id (0 if nothing).
    """
    loop, position = positions.producer(), positions.index()
    if loop is None or position is None or position + 2 >= len(loop.inputs):
        return None
    body = attribute(loop, "body")
    so_far, following = body.inputs[2 + position], facts.same(body.outputs[1 + position])
    start, choice = loop.inputs[2 + position], facts.made_by(following, "If")
    if start is None or facts[start].shape != (0,) or choice is None:
        return None
    negation = facts.made_by(operands(choice)[0], "Not")
    test = facts.made_by(operands(negation or choice)[0], "Equal")
    skipped, kept = (branch(choice, following, taken) for taken in (negation is None, negation is not None))
    append = facts.made_by(kept, "Concat")
    if append is None or len(append.inputs) != 2 or facts.same(skipped) is not so_far:
        return None
    if facts.same(operands(append)[0]) is not so_far or facts.flat(operands(append)[1]) is not counter:
        return None
    for compared, padding in either_order(test):
        entry, wrap = _unwrapped(facts, compared)
        picked, number = facts.made_by(entry, "Gather"), facts[padding].scalar
        if picked is not None and isinstance(number, int) and facts.same(operands(picked)[1]) is counter:
            return facts.same(operands(picked)[0]), number, wrap
    return None


def _unwrapped(facts: Facts, value: ir.Value) -> tuple[ir.Value, Size]:
    """Recognises ``x + n if x < 0 else x``."""
    choice = facts.made_by(value, "If")
    test = facts.made_by(operands(choice)[0], "Less") if choice else None
    if choice is None or test is None or facts[operands(test)[1]].scalar != 0:
        return value, 0
    entry = facts.same(operands(test)[0])
    wrapped, plain = (facts[branch(choice, facts.same(value), taken)] for taken in (True, False))
    if plain.same is not entry or wrapped.scalar is None or plain.scalar is None:
        return value, 0
    return entry, wrapped.scalar - plain.scalar
