"""``tap``: makes any tensor of a model readable through ``InferenceSession.fetch``."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx

from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.authoring import make_node
from onnx_segops.graph.files import ModelSource
from onnx_segops.graph.graphs import CONTROL_FLOW, Namer, copy_of, defined_names, walk_nodes
from onnx_segops.graph.inlining import inline_users
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.schemas import DOMAIN

# By each spelling of a tensor: its full path, its graph and its name there.
Places = dict[str, list[tuple[str, onnx.GraphProto, str]]]


def tap(model: ModelSource, names: Iterable[str]) -> onnx.ModelProto:
    """A copy of the model with a Fetch on each named tensor, in columns that follow the existing ones.

    A tensor may be inside an If, a Loop or a Scan. Where several subgraphs use its name, give its path: the
    first output of each node around it and that node's attribute, as in ``y/then_branch/t``.
    """
    wanted = [names] if isinstance(names, str) else list(names)
    with validated(model) as proto:
        return _tapped(proto, wanted)


def _tapped(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    tapped = copy_of(model)
    places, namer = _places(tapped.graph), Namer(tapped.graph)
    for col, spelling in enumerate(names, _first_free_column(model)):
        if len(places.get(spelling, ())) != 1:
            raise InvalidInputError(f"cannot tap '{spelling}': {_why_not(places, spelling)}")
        ((_, graph, name),) = places[spelling]
        node = make_node("Fetch", [name], [namer(f"{name}_fetched")], name=namer(f"fetch_{name}"), col=col)
        graph.node.append(node)
    import_domain(tapped, walk_nodes(tapped.graph.node))
    return tapped


def _places(main: onnx.GraphProto) -> Places:
    """A name of the main graph means that graph's tensor."""
    places = defaultdict(list)
    for path, graph in _subgraphs(main, ""):
        for name in defined_names(graph):
            for spelling in (name, path + name):
                places[spelling].append((path + name, graph, name))
    return {**places, **{name: [(name, main, name)] for name in defined_names(main)}}


def _subgraphs(graph: onnx.GraphProto, path: str) -> Iterator[tuple[str, onnx.GraphProto]]:
    for node in graph.node:
        for attribute in node.attribute if node.op_type in CONTROL_FLOW else ():
            if attribute.HasField("g"):
                inner = f"{path}{next(filter(None, node.output), node.name)}/{attribute.name}/"
                yield inner, attribute.g
                yield from _subgraphs(attribute.g, inner)


def _first_free_column(model: onnx.ModelProto) -> int:
    nodes = walk_nodes(inline_users(model).graph.node)
    fetches = [node for node in nodes if (node.domain, node.op_type) == (DOMAIN, "Fetch")]
    columns = [next((a.i for a in node.attribute if a.name == "col"), 0) for node in fetches]
    return max(columns, default=-1) + 1


def _why_not(places: Places, name: str) -> str:
    if name in places:
        paths = [f"'{path}'" for path, _, _ in places[name]]
        return f"{len(paths)} subgraphs have a tensor of that name; give its path: {', '.join(paths[:8])}"
    close = difflib.get_close_matches(name, {found[0][2] for found in places.values()})
    return "the model has no such tensor" + (f"; similar names: {', '.join(close)}" if close else "")
