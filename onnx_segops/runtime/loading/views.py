"""SplitByRef without copies: splits at the edge of the graph are taken out and done as numpy views."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnx_segops.graph.analysis import CheckedNode
from onnx_segops.graph.graphs import Namer, import_opset, remove_where, use_counts
from onnx_segops.kernels.dispatch import run
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.types import UNKNOWN

_MOST_REMEMBERED = 1024


@dataclass(frozen=True)
class Split:
    label: str
    source: str
    parts: dict[str, Fact]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    # Checking a call costs many times what slicing does, so the slices are kept, by row count.
    _slices: dict[tuple[int, ...], list[tuple[str, slice]]] = field(default_factory=dict)

    def apply(self, values: dict[str, Any]) -> None:
        """Adds the parts to ``values``, which holds the source."""
        array = values[self.source]
        for name, rows in self._slices.get(array.shape[:1]) or self._plan(array):
            values[name] = array[rows]

    def _plan(self, array: np.ndarray) -> list[tuple[str, slice]]:
        sizes = map(len, run(SIGNATURES["SplitByRef"], [array], self.attrs, self.label))
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        slices = [(name, slice(*rows)) for name, rows in zip(self.outputs, bounds, strict=True) if name]
        if len(self._slices) >= _MOST_REMEMBERED:
            self._slices.clear()
        self._slices[array.shape[:1]] = slices
        return slices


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

    @functools.cached_property
    def parts(self) -> dict[str, Fact]:
        return {name: fact for split in (*self.fed, *self.returned) for name, fact in split.parts.items()}

    def graph_outputs(self, names: Sequence[str]) -> list[str]:
        """What to ask of the graph, to give these outputs."""
        return list(dict.fromkeys(name for name in (*names, *self.always) if name not in self.parts))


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
    uses = use_counts(graph) if others else Counter()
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
    gone = views.parts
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
    parts = {name: fact for name, fact in zip(node.proto.output, node.outputs, strict=True) if name}
    return Split(node.label, node.proto.input[0], parts, tuple(node.proto.output), node.attrs)
