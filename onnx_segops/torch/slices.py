"""Finds the part of a graph that some values need, and the nodes that do the same."""

from collections.abc import Container, Iterable
from typing import Any

import onnx_ir as ir


def reads(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and those of its subgraphs' nodes."""
    graphs = [a.as_graph() for a in node.attributes.values() if a.type is ir.AttributeType.GRAPH]
    readers = [node, *(inner for graph in graphs for inner in graph.all_nodes())]
    return [value for reader in readers for value in reader.inputs if value is not None]


def needed_for(values: Iterable[ir.Value], among: Container[ir.Node]) -> set[ir.Node]:
    needed: set[ir.Node] = set()
    stack = list(values)
    while stack:
        if (node := stack.pop().producer()) is not None and node in among and node not in needed:
            needed.add(node)
            stack += reads(node)
    return needed


def signature(node: ir.Node) -> tuple[Any, ...]:
    """All that a node does but for its inputs."""
    return node.op_identifier(), len(node.outputs), *map(_content, sorted(node.attributes.items()))


def _content(item: tuple[str, ir.Attr]) -> Any:
    name, attribute = item
    if attribute.type is ir.AttributeType.TENSOR:  # Its name does not count.
        tensor = attribute.as_tensor()
        return name, tensor.dtype, tensor.shape.numpy(), tensor.tobytes()
    return ir.to_proto(attribute).SerializeToString()
