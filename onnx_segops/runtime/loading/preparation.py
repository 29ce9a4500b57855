"""Turns what a user gives to ``InferenceSession`` into the model that onnxruntime is given."""

import os
from dataclasses import dataclass, field

import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.files import external_files, read_model, require_graph
from onnx_segops.graph.graphs import copy_of, walk_nodes
from onnx_segops.graph.inlining import inline_users, our_callers
from onnx_segops.runtime.backends.interface import Backend
from onnx_segops.runtime.loading import type_probe
from onnx_segops.runtime.loading.views import Views, find_views, take_out
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY, config_entry
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.facts import Fact

# The operators whose nodes the session may take out, or whose outputs it asks for.
_EDITED = ("Fetch", "SplitByRef")


@dataclass
class Prepared:
    """``outputs`` holds the declared ones, or is None if onnxruntime sees the model as it was given."""

    source: str | bytes
    data_files: set[str] = field(default_factory=set)
    outputs: dict[str, Fact] | None = None
    columns: dict[int, str] = field(default_factory=dict)
    views: Views = field(default_factory=Views)
    data_folder: str | None = None


def prepare(
    source: str | bytes,
    parsed: onnx.ModelProto | None,
    backend: Backend,
    options: ort.SessionOptions,
    run_only: bool,
) -> Prepared:
    """Checks the model's ``ai.segops`` nodes, and rewrites it in memory where the session needs that.

    ``parsed`` is the source as the caller holds it, if it does. That is neither changed nor kept.
    """
    if is_ort_format(source):
        if backend.replaces_nodes:
            raise InvalidModelError(
                f"the {backend.name} backend cannot run a model in ORT format: use backend cpu"
            )
        return Prepared(source)
    folder = config_entry(options, EXTERNAL_DATA_ENTRY) or None
    model = read_model(source, folder) if parsed is None else require_graph(parsed, "the given model")
    is_inlined = bool(our_callers(model))
    if model is parsed and (is_inlined or _may_be_edited(model, backend)):
        model = copy_of(model)
    nodes = analyse(inline_users(model, in_place=True) if is_inlined else model)
    files = external_files(model)
    if folder is None and isinstance(source, str) and files:
        folder = os.path.dirname(source)
    needs_types = [node for node in nodes if backend.replaces_nodes or node.signature.name == "SplitByRef"]
    if type_probe.lacks_types(needs_types):
        type_probe.declare_types(model, folder)
        nodes = analyse(model)
    backend.check(nodes)
    run_only = run_only and not backend.binds_every_run

    columns = {n.attrs["col"]: n.proto.output[0] for n in nodes if n.signature.name == "Fetch"}
    views = find_views(model.graph, nodes) if run_only else Views()
    if not (is_inlined or columns or views or (nodes and backend.replaces_nodes)):
        return Prepared(source, files)

    outputs = {value.name: Fact.of_type(value.type) for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in columns.values() if n not in outputs)
    kept = [node for node in nodes if node.in_subgraph or node.proto.output[0] not in views.parts]
    backend.rewrite(model, kept, options, run_only)
    take_out(model, views)
    return Prepared(model.SerializeToString(), files, outputs, columns, views, folder)


def _may_be_edited(model: onnx.ModelProto, backend: Backend) -> bool:
    ours = (node for node in walk_nodes(model.graph.node) if node.domain == DOMAIN)
    return any(backend.replaces_nodes or node.op_type in _EDITED for node in ours)


def is_ort_format(source: str | bytes) -> bool:
    if isinstance(source, bytes):
        return source[4:8] == b"ORTM"
    with open(source, "rb") as file:
        return file.read(8)[4:] == b"ORTM"
