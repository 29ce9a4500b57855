"""Checks, in standard operators, of what a rewrite or a trace assumed about sizes.

A check is a Gather that goes out of range, and whose name states the assumption, so that any runtime's error
says it. Its result is the shape of a Reshape that hands a tensor on, without a copy: so nothing drops the
check, and the tensor's readers wait for it.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnx_segops.graph.builder import Builder

PREFIX, SUFFIX = "this model assumes that ", " (checked by onnx-segops)"


def assume(op: Builder, statement: str, violation: ir.Value, namer: Callable[[str], str]) -> ir.Value:
    """A 0-D int64 zero, or an error if ``violation``, a 0-D int64, is above 0."""
    passed = op.Gather([0], violation)
    op.nodes[-1].name = namer(f"{PREFIX}{statement}{SUFFIX}")
    return passed


def hold_back(op: Builder, value: ir.Value, rank: int, passed: ir.Value) -> ir.Value:
    """Makes the readers that ``value`` has so far wait for a check. The caller inserts ``op.nodes``."""
    readers = [use for use in value.uses() if use.node.graph is not None]
    # To Reshape, a zero means the size that the axis has.
    checked = op.Reshape(value, op.Add(np.zeros(rank, np.int64), passed))
    checked.type, checked.shape = value.type, value.shape and value.shape.copy()
    for node, position in readers:
        node.replace_input_with(position, checked)
    return checked


def held_back(node: ir.Node) -> bool:
    """Whether the node is the Reshape of ``hold_back``."""
    target = node.inputs[1] if node.op_type == "Reshape" and len(node.inputs) > 1 else None
    shape = target.producer() if target else None
    if shape is None or shape.op_type != "Add":
        return False
    sources = (value.producer() for value in shape.inputs if value)
    return any(source and (source.name or "").startswith(PREFIX) for source in sources)
