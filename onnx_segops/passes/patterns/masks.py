"""Reads the masks of padded batches: ``arange(L)[None, :] < lengths[:, None]``."""

from dataclasses import dataclass

import onnx_ir as ir

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, operands
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import Pattern, idiom, op, v

_TEST = (op.Less(v.steps, v.lengths) | op.LessOrEqual(v.lengths, v.steps)).named("node")


@dataclass(frozen=True)
class Mask:
    """``steps[None, :] < lengths[:, None]``, or with ``inverted`` its negation, as a tensor of ``rank``."""

    steps: ir.Value
    lengths: ir.Value
    inverted: bool
    rank: int


def masked(kept: Pattern) -> Pattern:
    """``kept`` where ``v.mask`` has rows, and elsewhere ``v.padding``, or a product with zero."""
    mask = idiom(_mask, *_TEST.roots)
    present, absent = mask(v.mask, inverted=False), mask(v.mask, inverted=True)
    return op.Where(present, kept, v.padding) | op.Where(absent, v.padding, kept) | kept * present


def _mask(facts: Facts, value: ir.Value) -> Mask | None:
    inverted, shape = False, facts[value].shape
    if shape is None:
        return None
    while step := facts.made_by(value, *RESHAPES, *CASTS, "Not", "Expand"):
        source, before = operands(step)[0], facts[operands(step)[0]].shape
        if before is None or before[:2] != shape[:2]:
            return None
        if step.op_type == "Expand" and len(before) != facts[value].rank:
            return None
        value, inverted = source, inverted != (step.op_type == "Not")
    if not (test := _TEST.match(facts, value)):
        return None
    steps = idioms.along(facts, test.steps, 1, facts[value].rank)
    lengths = idioms.along(facts, test.lengths, 0, facts[value].rank)
    if steps is None or lengths is None or not idioms.counts_up(facts, steps):
        return None
    if (facts[lengths].size, facts[steps].size) != shape[:2]:
        return None
    return Mask(steps, lengths, inverted != test.node.op_type.endswith("OrEqual"), len(shape))
