"""Turns the rounds that ``loops.py`` has traced into Loop nodes."""

from typing import Any

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.rewrite.editing import Names
from onnx_segops.torch.loops import COLLECT, ROUND
from onnx_segops.torch.slices import needed_for, reads, signature


def roll(model: ir.Model) -> bool:
    """False if rounds differ, or if a round's result is used otherwise. The model is then of no use."""
    graph = model.graph
    indices = {node.outputs[0] for node in graph if _mark(node, ROUND, "Identity")}
    forms, rounds = _forms_and_rounds(graph, indices)
    names = _namer(model)
    for node in [node for node in graph if _mark(node, COLLECT, "Concat")]:
        results: list[Any] = list(node.inputs)
        body = [inner for inner in _before([results[0]], graph) if rounds[inner.outputs[0]]]
        is_nested = any(a.type is ir.AttributeType.GRAPH for inner in body for a in inner.attributes.values())
        if is_nested or len({forms[x] for x in results}) > 1 or any(len(rounds[x]) != 1 for x in results):
            return False
        op = Builder(names)
        dim, is_stack = node.meta["node"].args[2:]
        whole = _loop(op, body, results[0], dim, is_stack, names)
        whole.type, whole.shape = node.outputs[0].type, node.outputs[0].shape
        rounds.update({value: frozenset() for new in op.nodes for value in new.outputs})
        graph.insert_before(node, op.nodes)
        node.outputs[0].replace_all_uses_with(whole, replace_graph_outputs=True)
    fetched = [node.outputs[0] for node in graph if node.op_type == "Fetch"]
    live = _before([*graph.outputs, *fetched], graph)
    return not any(node.outputs[0] in indices for node in live)


def _mark(node: ir.Node, target: Any, op_type: str) -> bool:
    return getattr(node.meta.get("node"), "target", None) is target and node.op_type == op_type


def _namer(model: ir.Model) -> Any:
    names = Names(model)
    return lambda name: names(f"loop/{name}")


def _forms_and_rounds(graph: ir.Graph, indices: set[ir.Value]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """For each value, a number that those computed alike share, and the indices that it depends on."""
    forms: dict[Any, Any] = {}
    rounds: dict[Any, Any] = {}
    numbers: dict[Any, int] = {}
    for node in graph:
        form = signature(node), tuple(forms.get(value, value) for value in node.inputs)
        before = () if _mark(node, COLLECT, "Concat") else (rounds.get(value, ()) for value in reads(node))
        found = frozenset(indices.intersection(node.outputs)).union(*before)
        for k, value in enumerate(node.outputs):
            forms[value], rounds[value] = numbers.setdefault((form, k, value in indices), len(numbers)), found
    return forms, rounds


def _before(values: list[ir.Value], graph: ir.Graph) -> list[ir.Node]:
    needed = needed_for(values, set(graph))
    return [node for node in graph if node in needed]


def _loop(
    op: Builder, nodes: list[ir.Node], result: ir.Value, dim: int, is_stack: bool, names: Any
) -> ir.Value:
    """The first of ``nodes`` marks the index. A stack is a scan output; other results go in a sequence."""

    def parameter(kind: Any, shape: Any = None) -> ir.Value:
        return ir.Value(name=names("parameter"), type=kind, shape=shape)

    index, going = (parameter(ir.TensorType(t), ir.Shape([])) for t in (ir.DataType.INT64, ir.DataType.BOOL))
    inner, copies, count = Builder(names), {nodes[0].outputs[0]: index}, nodes[0].inputs[0]
    for node in nodes[1:]:
        inputs = [copies.get(value, value) if value else None for value in node.inputs]
        outputs = [ir.Value(name=names(str(v.name)), type=v.type, shape=v.shape) for v in node.outputs]
        copies.update(zip(node.outputs, outputs, strict=True))
        copy = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs)
        copy.name, copy.version = outputs[0].name, node.version
        inner.nodes.append(copy)
    still = inner.Identity(going)
    still.type, still.shape = going.type, going.shape
    if is_stack:
        carried, output = [], inner.Identity(copies[result])
        output.type, output.shape = result.type, result.shape
    else:
        carried = [parameter(ir.SequenceType(result.type))]  # type: ignore[arg-type]
        output = inner.SequenceInsert(*carried, copies[result])
        output.type = carried[0].type
    body = ir.Graph([index, going, *carried], [still, output], nodes=inner.nodes, name=names("body"))
    if is_stack:
        return op.Loop(count, op.constant(True, ir.DataType.BOOL), body=body)
    if result.shape is not None and len(result.shape) == 1:  # As assignments are, which may have no round.
        start = op.SequenceConstruct(op.constant([], result.dtype))
    else:
        start = op.SequenceEmpty(dtype=result.dtype)
    return op.ConcatFromSequence(
        op.Loop(count, op.constant(True, ir.DataType.BOOL), start, body=body), axis=dim
    )
