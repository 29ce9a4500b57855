"""Asks onnxruntime for the types that onnx cannot infer, such as those after its own contrib ops."""

import itertools
from collections.abc import Iterator

import onnx
import onnxruntime as ort
from onnx import helper

from onnx_segops.graph.graphs import subgraphs
from onnx_segops.graph.versions import holds_fetch
from onnx_segops.runtime.backends.interface import CPU_PROVIDER
from onnx_segops.runtime.feeds import ELEMENT_TYPES_BY_STRING
from onnx_segops.runtime.library import get_library_path
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY

# The graphs around a subgraph, outermost first, each with the position of the node that leads further in.
Path = list[tuple[onnx.GraphProto, int]]


def declare_types(model: onnx.ModelProto, data_folder: str | None) -> None:
    """Adds the element types of tensors to the value_info of their graphs, as far as they can be had.

    That is done for the main graph, and for the subgraphs that have a Fetch.
    """
    _declare(model.graph, _types(model, data_folder))
    for graph, path in _fetching_subgraphs(model.graph, []):
        _declare(graph, _types(_flattened(model, graph, path), data_folder))


def _fetching_subgraphs(graph: onnx.GraphProto, path: Path) -> Iterator[tuple[onnx.GraphProto, Path]]:
    for position, node in enumerate(graph.node):
        for body in subgraphs(node) if holds_fetch(node) else ():
            yield body, [*path, (graph, position)]
            yield from _fetching_subgraphs(body, [*path, (graph, position)])


def _flattened(model: onnx.ModelProto, inner: onnx.GraphProto, path: Path) -> onnx.ModelProto:
    """A model whose main graph has the subgraph's nodes, and all that come before. It is not meant to run."""
    flat = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    given: list[str] = []
    for graph, position in (*path, (inner, len(inner.node))):
        # A body's inputs need state no type: they have those of the node's.
        for value, source in itertools.zip_longest(graph.input, given[: len(graph.input)]):
            if source:
                flat.graph.node.append(helper.make_node("Identity", [source], [value.name]))
            else:
                flat.graph.input.append(value)
        flat.graph.initializer.extend(graph.initializer)
        flat.graph.node.extend(graph.node[:position])
        given = [name for node in graph.node[position : position + 1] for name in node.input]
    return flat


def _declare(graph: onnx.GraphProto, types: dict[str, int]) -> None:
    typed = {value.name for value in (*graph.value_info, *graph.output) if value.HasField("type")}
    names = (name for node in graph.node for name in node.output if name in types and name not in typed)
    graph.value_info.extend(helper.make_tensor_value_info(name, types[name], None) for name in names)


def _types(model: onnx.ModelProto, data_folder: str | None) -> dict[str, int]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if data_folder is not None:
        options.add_session_config_entry(EXTERNAL_DATA_ENTRY, data_folder)
    try:
        options.register_custom_ops_library(get_library_path())
        session = ort.InferenceSession(_with_every_output(model), options, [CPU_PROVIDER], enable_fallback=0)
    except Exception:  # The caller reports the types that are still missing.
        return {}
    known = (output for output in session.get_outputs() if output.type in ELEMENT_TYPES_BY_STRING)
    return {output.name: ELEMENT_TYPES_BY_STRING[output.type] for output in known}


def _with_every_output(model: onnx.ModelProto) -> bytes:
    """The outputs are swapped in place and back, since a copy of the model would hold its weights."""
    graph, declared = model.graph, list(model.graph.output)
    try:
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=n) for node in graph.node for n in node.output if n)
        return model.SerializeToString()
    finally:
        graph.ClearField("output")
        graph.output.extend(declared)
