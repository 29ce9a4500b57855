"""SplitByRef without copies: splits at the edge of the graph are taken out and done as numpy views."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnx_segops.kernels.dispatch import run
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.analysis import CheckedNode
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.graphs import Namer, import_opset, remove_where, subgraphs, walk_nodes
from onnx_segops.schemas.types import UNKNOWN


@dataclass(frozen=True)
class Split:
    label: str
    source: str
    parts: dict[str, Fact]
    positions: tuple[int, ...]
    attrs: dict[str, Any]

    def apply(self, array: np.ndarray) -> dict[str, np.ndarray]:
        views = run(SIGNATURES["SplitByRef"], [array], self.attrs, self.label)
        return {name: views[position] for name, position in zip(self.parts, self.positions, strict=True)}


@dataclass
class Views:
    """``fed`` splits run before the graph, on its inputs; ``returned`` ones after it, on its outputs."""

    fed: list[Split] = field(default_factory=list)
    returned: list[Split] = field(default_factory=list)
    # Outputs that every run asks for: the sources of ``returned``, and one that makes onnxruntime check
    # the feeds even when every result is a view of them.
    always: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.fed or self.returned)

    def run(
        self,
        names: Sequence[str],
        feeds: dict[str, Any],
        run_graph: Callable[[list[str], dict[str, Any]], Any],
    ) -> list[Any]:
        views: dict[str, Any] = {}
        for split in self.fed:
            views |= split.apply(views[split.source] if split.source in views else feeds[split.source])
        later = {name for split in self.returned for name in split.parts}
        asked = list(dict.fromkeys(n for n in (*names, *self.always) if n not in views and n not in later))
        values = views | dict(zip(asked, run_graph(asked, feeds | views), strict=True))
        for split in self.returned:
            values |= split.apply(values[split.source])
        return [values[name] for name in names]


def find_views(graph: onnx.GraphProto, nodes: Sequence[CheckedNode]) -> Views:
    """The splits that need no kernel."""
    splits = [
        node
        for node in nodes
        if node.signature.name == "SplitByRef"
        and not node.in_subgraph
        and node.outputs[0].element_type != UNKNOWN
    ]
    views, others = Views(), []
    fed = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in splits:
        if node.proto.input[0] in fed:
            fed.update(node.proto.output)
            views.fed.append(_split(node))
        else:
            others.append(node)
    uses = _use_counts(graph) if others else Counter()
    for node in reversed(others):
        if not any(uses[name] for name in node.proto.output if name):
            uses[node.proto.input[0]] -= 1
            views.returned.insert(0, _split(node))
    return views


def take_out(model: onnx.ModelProto, views: Views) -> None:
    """Edits the model in place: fed parts become its inputs, and the sources of returned ones outputs."""
    graph = model.graph
    fed = {name: fact for split in views.fed for name, fact in split.parts.items()}
    returned = {name for split in views.returned for name in split.parts}
    gone = fed.keys() | returned
    remove_where(graph.node, lambda node: bool(node.output) and node.output[0] in gone)
    remove_where(graph.value_info, lambda value: value.name in gone)
    remove_where(graph.output, lambda value: value.name in gone)
    graph.input.extend(
        helper.make_tensor_value_info(n, fact.element_type, fact.shape) for n, fact in fed.items()
    )

    views.always = [split.source for split in views.returned if split.source not in returned]
    if views.fed:
        views.always.append(Namer(graph)("segops_checked"))
        graph.node.append(helper.make_node("Shape", [views.fed[0].source], [views.always[-1]]))
        import_opset(model, "", 13)
    declared = {value.name for value in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=n) for n in dict.fromkeys(views.always) if n not in declared)


def _split(node: CheckedNode) -> Split:
    positions = tuple(position for position, name in enumerate(node.proto.output) if name)
    parts = {node.proto.output[position]: node.outputs[position] for position in positions}
    return Split(node.label, node.proto.input[0], parts, positions, node.attrs)


def _use_counts(graph: onnx.GraphProto) -> Counter[str]:
    uses: Counter[str] = Counter()
    for node in walk_nodes(graph.node):
        uses.update(node.input)
        uses.update(value.name for body in subgraphs(node) for value in body.output)
    return uses
