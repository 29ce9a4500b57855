"""Turns what a user gives to ``InferenceSession`` into the model that onnxruntime is given."""

import os
from dataclasses import dataclass, field

import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.files import external_files, read_model
from onnx_segops.graph.inlining import inline_users
from onnx_segops.runtime.backends.cuda.graphs import refuse_sizes_from_data
from onnx_segops.runtime.backends.python import rewriting
from onnx_segops.runtime.backends.python.guards import is_memory_capped
from onnx_segops.runtime.loading import type_probe
from onnx_segops.runtime.loading.views import Views, find_views, take_out
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY, config_entry
from onnx_segops.schemas.facts import Fact


@dataclass
class Prepared:
    """``outputs`` holds the declared ones, or is None if onnxruntime sees the model as it was given.

    A model that ``calls_python`` ``suits_a_cap`` on memory if it is loaded without onnxruntime's arena, which
    is slower. The arena grows by steps that nothing can foresee, and the extension aborts if one fails.
    """

    source: str | bytes
    outputs: dict[str, Fact] | None = None
    columns: dict[int, str] = field(default_factory=dict)
    views: Views = field(default_factory=Views)
    data_folder: str | None = None
    is_run_only: bool = False
    calls_python: bool = False
    suits_a_cap: bool = False


def prepare(
    source: str | bytes, backend: str, options: ort.SessionOptions, run_only: bool, captures: bool = False
) -> Prepared:
    """Checks the model's ``ai.segops`` nodes, and rewrites it in memory where the session needs that.

    ``run_only`` allows the shortcuts that suit ``run`` and ``fetch``, but not bound inputs and outputs.
    A session that ``captures`` CUDA graphs binds them in every run.
    """
    if is_ort_format(source):
        if backend == "python":
            raise InvalidModelError("the python backend cannot run a model in ORT format: use backend cpu")
        return Prepared(source)
    folder = config_entry(options, EXTERNAL_DATA_ENTRY) or None
    given = read_model(source, folder)
    model = inline_users(given)
    nodes = analyse(model)
    if folder is None and isinstance(source, str) and external_files(model):
        folder = os.path.dirname(source)
    needs_types = [node for node in nodes if backend == "python" or node.signature.name == "SplitByRef"]
    if type_probe.lacks_types(needs_types):
        type_probe.declare_types(model, folder)
        nodes = analyse(model)

    if captures:
        refuse_sizes_from_data(nodes)
        run_only = False

    columns = {n.attrs["col"]: n.proto.output[0] for n in nodes if n.signature.name == "Fetch"}
    views = find_views(model.graph, nodes) if run_only else Views()
    if model is given and not (columns or views or (nodes and backend == "python")):
        return Prepared(source)

    outputs = {value.name: Fact.of_type(value.type) for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in columns.values() if n not in outputs)
    kept = [node for node in nodes if node.in_subgraph or node.proto.output[0] not in views.parts]
    if backend == "python":
        rewriting.rewrite(model, kept, options, run_only)
    take_out(model, views)
    calls_python = backend == "python" and bool(kept)
    return Prepared(
        model.SerializeToString(),
        outputs,
        columns,
        views,
        folder,
        is_run_only=bool(views) or (run_only and calls_python),
        calls_python=calls_python,
        suits_a_cap=calls_python and (not run_only or is_memory_capped()),
    )


def is_ort_format(source: str | bytes) -> bool:
    if isinstance(source, bytes):
        return source[4:8] == b"ORTM"
    with open(source, "rb") as file:
        return file.read(8)[4:] == b"ORTM"
