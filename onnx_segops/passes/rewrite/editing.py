"""Edits of onnx-ir graphs that keep every name that a user can see."""

from collections import defaultdict
from collections.abc import Iterable

import onnx_ir as ir

from onnx_segops.graph.graphs import Namer
from onnx_segops.passes.analysis.nodes import subgraphs

# The key in a new node's ``meta`` that holds the label of the node that it replaces, and the rewrites' names.
REPLACES = "segops.replaces"
# The key in a graph's ``meta`` that holds where each of its outputs stands.
_POSITIONS = "segops.positions"


class Names(Namer):
    """Hands out names that a model's graphs do not use."""

    def __init__(self, model: ir.Model) -> None:
        self._taken = {node.name for node in model.graph.all_nodes() if node.name}
        for graph in model.graphs():
            self._taken.update(ir.convenience.create_value_mapping(graph, include_subgraphs=False))
        self._suffixes = {}


def release(*nodes: ir.Node) -> None:
    """Makes nodes that are being dropped, and those of their subgraphs, let go of their inputs."""
    inner = [nested for node in nodes for graph in subgraphs(node) for nested in graph.all_nodes()]
    for dropped in (*nodes, *inner):
        for position in range(len(dropped.inputs)):
            dropped.replace_input_with(position, None)


def remove(nodes: Iterable[ir.Node]) -> None:
    """All at once, since each of onnx-ir's removals goes through the graph's outputs."""
    by_graph = defaultdict(list)
    for node in nodes:
        by_graph[node.graph].append(node)
    for graph, dropped in by_graph.items():
        release(*dropped)
        graph.remove(dropped)  # type: ignore[union-attr]


def substitute(old: ir.Value, new: ir.Value, names: Namer) -> None:
    """Puts ``new``, a node's output that no graph returns, in the place of ``old``, name and all."""
    new.name, old.name = old.name, names(f"{old.name}_unused")
    new.type, new.shape, new.doc_string = old.type or new.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    if old.graph is not None and old.is_graph_output():
        _replace_output(old.graph, old, new)
    old.replace_all_uses_with(new)


def _replace_output(graph: ir.Graph, old: ir.Value, new: ir.Value) -> None:
    """onnx-ir would search all the outputs each time."""
    if old not in graph.meta.get(_POSITIONS, ()):
        graph.meta[_POSITIONS] = defaultdict(list)
        for position, output in enumerate(graph.outputs):
            graph.meta[_POSITIONS][output].append(position)
    positions = graph.meta[_POSITIONS][new] = graph.meta[_POSITIONS].pop(old)
    for position in positions:
        graph.outputs[position] = new
