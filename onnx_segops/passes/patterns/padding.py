"""Reads the inner Loop in which torch's dynamo exporter lists a bag's entries that are not padding."""

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.terms import choice, flat, scalar

_ENTRY = v.entry & op.Gather(v.ids, v.counter)
_WRAPPED = choice(
    test=op.Less(_ENTRY, scalar(0)), then=scalar(v.wrapped), otherwise=v.entry & scalar(v.plain)
)
_IS_PADDING = op.Equal(_WRAPPED | _ENTRY, scalar(v.padding))
_APPENDED = op.Concat(v.so_far, flat(v.counter), None)
_STEP = choice(test=_IS_PADDING, then=v.so_far, otherwise=_APPENDED) | choice(
    test=op.Not(_IS_PADDING), then=_APPENDED, otherwise=v.so_far
)


def skipped_entries(
    facts: Facts, positions: ir.Value, counter: ir.Value
) -> tuple[ir.Value, int, Size] | None:
    """Recognises ``[j for j in ... if wrap(ids[j]) != padding]``, where ``counter`` is j.

    Returns the ids, the padding, and what ``wrap`` adds to a negative id (0 if nothing).
    """
    loop, position = positions.producer(), positions.index()
    if loop is None or position is None or position + 2 >= len(loop.inputs):
        return None
    body, start = attribute(loop, "body"), loop.inputs[2 + position]
    step = _STEP.match(facts, body.outputs[1 + position], so_far=body.inputs[2 + position], counter=counter)
    if not step or start is None or facts[start].shape != (0,) or not isinstance(step.padding, int):
        return None
    return facts.same(step.ids), step.padding, step.wrapped - step.plain if hasattr(step, "wrapped") else 0
