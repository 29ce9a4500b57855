"""Edits of onnx-ir graphs that keep every name that a user can see."""

import onnx_ir as ir

from onnx_segops.passes.meaning.nodes import subgraphs
from onnx_segops.schemas.graphs import Namer

# The key in a new node's ``meta`` that holds the label of the node that it replaces.
REPLACES = "segops.replaces"


class Names(Namer):
    """Hands out names that a model's graphs do not use."""

    def __init__(self, model: ir.Model) -> None:
        self._taken = {node.name for node in model.graph.all_nodes() if node.name}
        for graph in model.graphs():
            self._taken.update(ir.convenience.create_value_mapping(graph, include_subgraphs=False))
        self._suffixes = {}


def release(node: ir.Node) -> None:
    """Makes a node that is being dropped, and those of its subgraphs, let go of their inputs."""
    for dropped in (node, *(inner for graph in subgraphs(node) for inner in graph.all_nodes())):
        for position in range(len(dropped.inputs)):
            dropped.replace_input_with(position, None)


def substitute(old: ir.Value, new: ir.Value, names: Namer) -> None:
    """Puts ``new``, a node's output that no graph returns, in the place of ``old``, name and all."""
    new.name, old.name = old.name, names(f"{old.name}_unused")
    new.type, new.shape, new.doc_string = old.type or new.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
