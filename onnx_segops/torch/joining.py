"""Joins the traces of a model: If where both sides of a branch were traced, and a check where one was."""

import collections
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_segops.graph.assumptions import assume
from onnx_segops.graph.builder import Builder
from onnx_segops.passes.rewrite.editing import Names, release
from onnx_segops.torch.branches import Branch
from onnx_segops.torch.paths import Trace
from onnx_segops.torch.slices import needed_for, signature

_Scope = collections.ChainMap[Any, ir.Node]


def join(traces: Sequence[Trace]) -> None:
    """Rebuilds the first trace's graph. What a condition needs is computed once, before its If."""
    if traces[0].conditions:
        _Joiner(traces).run()


class _Joiner:
    def __init__(self, traces: Sequence[Trace]) -> None:
        self._traces, self._model = traces, traces[0].program.model
        self._names = Names(self._model)
        self._results = {id(trace): list(trace.program.model.graph.outputs) for trace in traces}
        self._unplaced: dict[int, dict[ir.Node, None]] = {}
        self._same: dict[ir.Value, ir.Value] = {}

    def run(self) -> None:
        graph = self._model.graph
        declared = list(graph.outputs)
        for k, trace in enumerate(self._traces):
            own = trace.program.model.graph
            own.outputs.clear()
            if k:
                self._adopt(trace.program.model, f"path{k}")
            self._unplaced[id(trace)] = dict.fromkeys(own)
            own.remove(list(own))
        nodes, results = self._build(self._traces, 0, collections.ChainMap())
        for k, (result, old) in enumerate(zip(results, declared, strict=True)):
            result.type, result.shape = old.type, self._common_shape(k, result)
            if not (old.is_graph_input() or old.is_initializer()):
                result.name, old.name = old.name, self._names(f"{old.name}/unjoined")
        graph.extend(nodes)
        graph.outputs.extend(results)

    def _common_shape(self, k: int, result: ir.Value) -> ir.Shape | None:
        shapes = [results[k].shape for results in self._results.values()]
        if any(shape is None for shape in shapes):
            return None
        axes = enumerate(zip(*shapes, strict=True))
        return ir.Shape([dims[0] if len(set(dims)) == 1 else f"{result.name}_{a}" for a, dims in axes])

    def _adopt(self, other: ir.Model, prefix: str) -> None:
        """Makes another trace's nodes read this one's inputs and weights, under names of their own."""
        graph = self._model.graph
        shared = {str(size) for value in graph.inputs for size in value.shape or ()}
        for theirs, ours in zip(other.graph.inputs, graph.inputs, strict=True):
            self._replace(theirs, ours)
        for theirs in list(other.graph.initializers.values()):
            if (ours := self._weights.get(_content(theirs))) is not None:
                self._replace(theirs, ours)
            else:
                other.graph.initializers.pop(str(theirs.name))
                theirs.name = self._names(str(theirs.name))
                graph.register_initializer(self._weights.setdefault(_content(theirs), theirs))
        for node in other.graph.all_nodes():
            node.name = self._names(f"{prefix}/{node.name}")
            for value in node.outputs:
                value.name = self._names(f"{prefix}/{value.name}")
                if value.shape is not None:
                    value.shape = ir.Shape(
                        [d if isinstance(d, int) or str(d) in shared else None for d in value.shape]
                    )
        self._model.functions.update(other.functions)
        for domain, version in other.opset_imports.items():
            graph.opset_imports[domain] = max(version, graph.opset_imports.get(domain, 0))

    @functools.cached_property
    def _weights(self) -> dict[Any, ir.Value]:
        return {_content(value): value for value in self._model.graph.initializers.values()}

    def _replace(self, old: ir.Value, new: ir.Value) -> None:
        self._same[old] = new
        old.replace_all_uses_with(new)

    def _build(self, traces: Sequence[Trace], depth: int, scope: _Scope) -> tuple[list[ir.Node], list[Any]]:
        """The nodes and the results of traces that have taken the same first ``depth`` sides."""
        op, first = Builder(lambda op_type: self._names(f"branch/{op_type}")), traces[0]
        checked: list[tuple[Branch, ir.Value]] = []
        for k, branch in enumerate(first.branches[depth:], depth):
            (condition,) = self._place(first, [first.conditions[k]], scope, op.nodes)
            sides = [[t for t in traces if t.branches[k].side is side] for side in (True, False)]
            if all(sides):
                then, otherwise = (self._subgraph(side, k + 1, scope.new_child()) for side in sides)
                results = op.several(
                    "If", len(then.outputs), condition, then_branch=then, else_branch=otherwise
                )
                break
            checked.append((branch, condition))
        else:
            fetched = [node.outputs[0] for node in self._unplaced[id(first)] if node.op_type == "Fetch"]
            self._place(first, fetched, scope, op.nodes)
            results = self._place(first, self._results[id(first)], scope, op.nodes)
        return op.nodes, self._held(op, results, checked)

    def _subgraph(self, traces: Sequence[Trace], depth: int, scope: _Scope) -> ir.Graph:
        nodes, results = self._build(traces, depth, scope)
        for result, traced in zip(results, self._results[id(traces[0])], strict=True):
            result.type = traced.type
        return ir.Graph([], results, nodes=nodes, name=self._names("branch"))

    def _held(self, op: Builder, results: Sequence[ir.Value], checked: list[Any]) -> list[ir.Value]:
        """onnxruntime starts from a node's last-listed producer, so these checks fail before other nodes."""
        if not checked:
            return [op.Identity(result) for result in results]
        shapes, passed = [op.Shape(result) for result in results], []
        for branch, condition in reversed(checked):
            violation = op.Cast(op.Not(condition) if branch.side else condition, to=ir.DataType.INT64)
            passed.append(assume(op, _statement(branch), violation, self._names))
        zero = functools.reduce(lambda a, b: op.Add(a, op.Identity(b)), passed)
        return [op.Reshape(x, op.Add(s, zero), allowzero=1) for x, s in zip(results, shapes, strict=True)]

    def _place(self, trace: Trace, wanted: list[ir.Value], scope: _Scope, nodes: list[ir.Node]) -> list[Any]:
        """Moves the nodes that compute ``wanted``, but for those that another trace has put in scope."""
        unplaced = self._unplaced[id(trace)]
        needed = needed_for(wanted, unplaced)
        for node in [node for node in unplaced if node in needed]:
            del unplaced[node]
            twin = scope.setdefault((signature(node), node.inputs), node)
            if twin.meta.setdefault("trace", id(trace)) == id(trace):  # A trace's own twins may be random.
                nodes.append(node)
                continue
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                self._replace(old, new)
            release(node)
        return [self._same.get(value, value) for value in wanted]


def _content(weight: ir.Value) -> Any:
    tensor: Any = weight.const_value
    return tensor.dtype, tensor.shape.numpy(), hashlib.sha256(tensor.tobytes()).digest()


def _statement(branch: Branch) -> str:
    code = f"`{branch.place.source}`" if branch.place and branch.place.source else "a branch on data"
    claim = (
        f"{code} goes the same way" if branch.number is None else f"the number in {code} is {branch.number}"
    )
    return f"{claim}, as when {branch.place or 'the model'} was traced"
