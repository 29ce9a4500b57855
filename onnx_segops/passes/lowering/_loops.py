"""Loops, for the forms whose number of steps depends on the input."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_segops.graph.builder import Builder


def loop(
    op: Builder, steps: ir.Value, start: Sequence[ir.Value], body: Callable[..., Sequence[ir.Value]]
) -> Sequence[ir.Value]:
    """Runs ``body(step, *state)``, which writes its nodes with ``op`` too, a 0-D number of ``steps``.

    It returns the next state, and then any values to stack. So does this, after the last step.
    """
    outside = len(op.nodes)
    step, going, *state = (op.new_value("state") for _ in range(2 + len(start)))
    step.dtype, going.dtype = ir.DataType.INT64, ir.DataType.BOOL
    step.shape = going.shape = ir.Shape([])
    results = body(step, *state)
    outputs = [op.Identity(going), *results]
    nodes, op.nodes[outside:] = op.nodes[outside:], []
    graph = ir.Graph([step, going, *state], outputs, nodes=nodes, name=f"{step.name}_body")
    return op.several("Loop", len(results), steps, None, *start, body=graph)
