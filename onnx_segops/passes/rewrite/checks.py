"""Makes a model check, when it runs, the declared shapes that its rewrites rest on."""

import functools
from collections.abc import Iterable

import onnx_ir as ir

from onnx_segops.graph.assumptions import assume, hold_back
from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.declarations import Trust
from onnx_segops.passes.analysis.facts import PROVEN, Facts
from onnx_segops.passes.analysis.nodes import ancestry, kind
from onnx_segops.passes.rewrite.editing import Names


class ShapeChecks:
    """``facts`` believes what the model declares. What is known of a node follows from its ancestors alone,
    so their declarations are all that a rewrite can rest on.
    """

    def __init__(self, model: ir.Model, names: Names, trust: Trust) -> None:
        self.facts = Facts(model, trust)
        self._declared = self.facts.declared
        self._names = names
        self._seen: set[ir.Value] = set()
        self._pending: list[ir.Value] = []

    def note(self, nodes: Iterable[ir.Node]) -> None:
        """Takes the nodes that a rewrite has matched or written."""
        found = ancestry(nodes, self._seen, stop=lambda node: not kind(node) or PROVEN in node.meta)
        self._pending += [value for value in found if value in self._declared.believed]

    def insert(self) -> None:
        for value in self._pending:
            producer = value.producer()
            graph = value.graph if producer is None else producer.graph
            if graph is not None and value.shape is not None:
                nodes = self._check(value, value.shape)
                if producer is None:
                    graph.insert_before(graph[0], nodes)
                else:
                    graph.insert_after(producer, nodes)
        self._pending.clear()

    def _check(self, value: ir.Value, declared: ir.Shape) -> list[ir.Node]:
        op = Builder(lambda op_type: self._names(f"{value.name}/{op_type}"))
        is_input, shape = value in self._declared.inputs, op.Shape(value)
        pairs: list[tuple[ir.Value, ir.Value | int]] = [] if is_input else [(op.Size(shape), len(declared))]
        claims = [] if is_input else [f"'{value.name}' has its declared shape {declared}"]
        for axis, dim in enumerate(declared):
            first = self._declared.equal_axis(value, axis, self._declared.trust)
            if isinstance(dim, int) and dim >= 0 and not is_input:
                pairs.append((op.Gather(shape, axis), dim))
            elif first is not None and first != (value, axis):
                pairs.append((op.Gather(shape, axis), op.Gather(op.Shape(first[0]), first[1])))
                claims.append(
                    f"axis {axis} of '{value.name}' equals axis {first[1]} of '{first[0].name}', "
                    f"as both are named '{dim}'"
                )
        violation = functools.reduce(op.Add, (op.Abs(op.Sub(*pair)) for pair in pairs))
        hold_back(op, value, len(declared), assume(op, " and ".join(claims), violation, self._names))
        op.nodes[-1].meta[PROVEN] = self._declared.trust
        return op.nodes
