"""Small helpers over onnx's protobuf graphs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
import onnx_ir as ir

from onnx_segops.schemas import DOMAIN

STANDARD_DOMAINS = ("", "ai.onnx")
CONTROL_FLOW = ("If", "Loop", "Scan")
# How a node is named in errors about ours, as in the compiled kernels; in other errors; and in findings.
OUR_NODE, ANY_NODE, FINDING = f"{DOMAIN}.{{}} node", "{} node", "{}"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def walk_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk_nodes(graph.node)


def walk_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in walk_nodes(graph.node):
        yield from subgraphs(node)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node of the graph, its subgraphs and the local functions."""
    yield from walk_nodes(model.graph.node)
    for function in model.functions:
        yield from walk_nodes(function.node)


def model_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every initializer and tensor attribute."""
    yield from model.graph.initializer
    for node in model_nodes(model):
        for graph in subgraphs(node):
            yield from graph.initializer
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors


def defined_names(graph: onnx.GraphProto) -> set[str]:
    """The tensors that this graph itself defines."""
    return {
        *(value.name for value in graph.input),
        *(tensor.name for tensor in graph.initializer),
        *(tensor.values.name for tensor in graph.sparse_initializer),
        *(name for node in graph.node for name in node.output if name),
    }


def use_counts(graph: onnx.GraphProto) -> Counter[str]:
    """How often nodes and subgraphs read each name. The graph's own outputs do not count."""
    uses: Counter[str] = Counter()
    for node in walk_nodes(graph.node):
        uses.update(node.input)
        uses.update(value.name for body in subgraphs(node) for value in body.output)
    return uses


class Namer:
    """Hands out tensor and node names that a graph and its subgraphs do not use."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._taken = {name for scope in walk_graphs(graph) for name in defined_names(scope)}
        self._taken.update(node.name for node in walk_nodes(graph.node))
        self._suffixes: dict[str, int] = {}

    def __call__(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._suffixes[stem] = self._suffixes.get(stem, 0) + 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name


def remove_where(items: Any, unwanted: Callable[[Any], bool]) -> None:
    """Filters a repeated field in place, without copying what stays."""
    for position in reversed(range(len(items))):
        if unwanted(items[position]):
            del items[position]


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def standard_opset(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    """0 if the model imports none."""
    return max((opset.version for opset in model.opset_import if opset.domain in STANDARD_DOMAINS), default=0)


def import_opset(model: onnx.ModelProto, domain: str, version: int) -> None:
    """Imports a domain unless the model already does, at any version."""
    spellings = STANDARD_DOMAINS if not domain else (domain,)
    if not any(opset.domain in spellings for opset in model.opset_import):
        model.opset_import.add(domain=domain, version=version)


def node_label(node: onnx.NodeProto | ir.Node, form: str = OUR_NODE, by_output: bool = False) -> str:
    """Names a node in one of the forms above: by its output if it has no name."""
    if node.name and not by_output:
        return f"{form.format(node.op_type)} '{node.name}'"
    outputs = node.output if isinstance(node, onnx.NodeProto) else [v.name for v in node.outputs if v.name]
    return f"{form.format(node.op_type)} producing '{next(iter(outputs), '')}'"
