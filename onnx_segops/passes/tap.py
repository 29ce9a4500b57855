"""``tap``: makes any tensor of a model readable through ``InferenceSession.fetch``."""

import difflib
from collections.abc import Iterable

import onnx

from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.authoring import make_node
from onnx_segops.graph.files import ModelSource
from onnx_segops.graph.graphs import Namer, copy_of, defined_names, walk_graphs
from onnx_segops.graph.inlining import inline_users
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.schemas import DOMAIN


def tap(model: ModelSource, names: Iterable[str]) -> onnx.ModelProto:
    """A copy of the model with a Fetch on each named tensor, in columns that follow the existing ones."""
    wanted = [names] if isinstance(names, str) else list(names)
    with validated(model) as proto:
        return _tapped(proto, wanted)


def _tapped(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    tapped = copy_of(model)
    known, namer = defined_names(model.graph), Namer(model.graph)
    for col, name in enumerate(names, _first_free_column(model)):
        if name not in known:
            raise InvalidInputError(f"cannot tap '{name}': {_why_unknown(model.graph, name)}")
        node = make_node("Fetch", [name], [namer(f"{name}_fetched")], name=namer(f"fetch_{name}"), col=col)
        tapped.graph.node.append(node)
    import_domain(tapped, tapped.graph.node)
    return tapped


def _first_free_column(model: onnx.ModelProto) -> int:
    fetches = [n for n in inline_users(model).graph.node if (n.domain, n.op_type) == (DOMAIN, "Fetch")]
    columns = [next((a.i for a in node.attribute if a.name == "col"), 0) for node in fetches]
    return max(columns, default=-1) + 1


def _why_unknown(graph: onnx.GraphProto, name: str) -> str:
    if any(name in defined_names(scope) for scope in walk_graphs(graph)):
        return "it is inside a subgraph, and only the main graph's tensors can be fetched"
    close = difflib.get_close_matches(name, defined_names(graph))
    return "the model has no such tensor" + (f"; similar names: {', '.join(close)}" if close else "")
