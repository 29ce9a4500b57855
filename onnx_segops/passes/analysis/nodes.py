"""Small helpers over onnx-ir's nodes."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import onnx_ir as ir

from onnx_segops.graph.graphs import FINDING, node_label
from onnx_segops.schemas import DOMAIN

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
# The key in a node's ``meta`` that says that it has been replaced, and is about to be removed.
REPLACED = "segops.replaced"

label = partial(node_label, form=FINDING)


def kind(node: ir.Node | None) -> str:
    """The operator's name if it is standard or ours, else "". No name is in both domains."""
    return node.op_type if node is not None and node.domain in ("", DOMAIN) else ""


def is_gone(node: ir.Node) -> bool:
    return node.graph is None or REPLACED in node.meta


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def optional(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def either_order(node: ir.Node | None) -> list[tuple[ir.Value, ir.Value]]:
    """The two readings of a commutative node with two inputs."""
    pair = [] if node is None else operands(node)
    return [(pair[0], pair[1]), (pair[1], pair[0])] if len(pair) == 2 else []


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.values():
        if found.type == ir.AttributeType.GRAPH:
            yield found.value
        elif found.type == ir.AttributeType.GRAPHS:
            yield from found.value


def branch(choice: ir.Node, output: ir.Value, taken: bool) -> ir.Value:
    """What one branch of an If gives for one of its outputs."""
    return attribute(choice, "then_branch" if taken else "else_branch").outputs[output.index()]


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and every value that its subgraphs use."""
    yield from operands(node)
    for graph in subgraphs(node):
        yield from graph.outputs
        for inner in graph:
            yield from reads(inner)


def ancestry(
    nodes: Iterable[ir.Node], seen: set[ir.Value], stop: Callable[[ir.Node], bool] = lambda node: False
) -> Iterator[ir.Value]:
    """The values, not yet ``seen``, that the nodes read at any remove, except through nodes that ``stop``."""
    stack = list(nodes)
    while stack:
        for value in reads(stack.pop()):
            if value not in seen:
                seen.add(value)
                stack += [node] if (node := value.producer()) and not stop(node) else []
                yield value


def descendants(
    values: Iterable[ir.Value], seen: set[ir.Value], owner_of: Callable[[Any], ir.Node | None]
) -> Iterator[ir.Value]:
    """The values and all that depend on them, in subgraphs and out of them, unless already ``seen``."""
    stack = list(values)
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            yield value
            for node in value.consumers():
                stack += [*node.outputs, *(given for graph in subgraphs(node) for given in graph.inputs)]
            if value.is_graph_output() and (owner := owner_of(value.graph)):
                stack += owner.outputs


def readers(value: ir.Value, through: Collection[str]) -> Iterator[ir.Node]:
    """The nodes that use the value, and those that use the results of the ones of the kinds ``through``."""
    seen, stack = set[ir.Node](), [value]
    while stack:
        for node in stack.pop().consumers():
            if node not in seen:
                seen.add(node)
                stack += node.outputs[:1] if kind(node) in through else ()
                yield node
