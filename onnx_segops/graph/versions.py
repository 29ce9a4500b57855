"""The lowest version of the domain that a model can be written with."""

from collections.abc import Iterable

import onnx
import onnx_ir as ir

from onnx_segops.graph.graphs import CONTROL_FLOW, import_opset, model_nodes, walk_nodes
from onnx_segops.schemas import DOMAIN, SIGNATURES

Node = onnx.NodeProto | ir.Node

# onnxruntime writes this into a model that it saves, for each custom domain that the model did not import.
# It states no version. Each node's own form says what it means, so the nodes tell which one is needed.
UNSTATED = 1000
# The version from which a Fetch may stand in a subgraph.
FETCH_IN_SUBGRAPH = 2


def needed_version(nodes: Iterable[Node]) -> int:
    """The lowest version that has all of these nodes. Others count only for a Fetch inside them."""
    return max(map(_needed_by, nodes), default=1)


def _needed_by(node: Node) -> int:
    if node.domain == DOMAIN:
        return newest_part(node)[0] if node.op_type in SIGNATURES else 1
    return FETCH_IN_SUBGRAPH if holds_fetch(node) else 1


def holds_fetch(node: Node) -> bool:
    """Whether one of the node's subgraphs has a Fetch, at any depth."""
    if node.op_type not in CONTROL_FLOW:
        return False
    inner: Iterable[Node]
    if isinstance(node, ir.Node):
        graphs = (a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
        inner = (nested for graph in graphs if graph is not None for nested in graph.all_nodes())
    else:
        inner = walk_nodes([node])
    return any((nested.domain, nested.op_type) == (DOMAIN, "Fetch") for nested in inner)


def newest_part(node: Node) -> tuple[int, str]:
    """The version that one of our nodes needs, and what in it needs that."""
    signature = SIGNATURES[node.op_type]
    if isinstance(node, ir.Node):
        return signature.needed_version(len(node.inputs), len(node.outputs), node.attributes)
    return signature.needed_version(len(node.input), len(node.output), [a.name for a in node.attribute])


def import_domain(model: onnx.ModelProto | ir.Model, nodes: Iterable[Node]) -> None:
    """Imports the version that the nodes need, unless the model has that or a later one.

    The local functions that import the domain follow the model, as onnx's checker demands.
    """
    version = needed_version(nodes)
    _state_version(model)
    if isinstance(model, onnx.ModelProto):
        import_opset(model, DOMAIN, version)
        for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
            for opset in imports:
                if opset.domain == DOMAIN and 1 <= opset.version < version:
                    opset.version = version
    elif model.opset_imports.setdefault(DOMAIN, version) < version:
        for versions in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
            if DOMAIN in versions:
                versions[DOMAIN] = version


def _state_version(model: onnx.ModelProto | ir.Model) -> None:
    """Replaces onnxruntime's stand-in by the version that the model's nodes need."""
    if isinstance(model, onnx.ModelProto):
        for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
            for opset in imports:
                if (opset.domain, opset.version) == (DOMAIN, UNSTATED):
                    opset.version = needed_version(model_nodes(model))
    elif model.opset_imports.get(DOMAIN) == UNSTATED:
        graphs = (model.graph, *model.functions.values())
        version = needed_version(node for graph in graphs for node in graph.all_nodes())
        for graph in graphs:
            if graph.opset_imports.get(DOMAIN) == UNSTATED:
                graph.opset_imports[DOMAIN] = version
