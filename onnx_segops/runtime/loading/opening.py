"""From the arguments of ``InferenceSession`` to the ones that onnxruntime's is given."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.files import ModelSource, external_files, read_model, require_graph
from onnx_segops.graph.functions import our_callers
from onnx_segops.graph.graphs import copy_of, walk_nodes
from onnx_segops.graph.inlining import inline_users
from onnx_segops.runtime import lifetime
from onnx_segops.runtime.backends.interface import Backend, Providers
from onnx_segops.runtime.failures import translate
from onnx_segops.runtime.loading.type_probe import declare_types
from onnx_segops.runtime.loading.views import Views, find_views, take_out
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY, config_entry, holds_our_provider, output_limit
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.types import UNKNOWN

Stamp = tuple[int, int] | None
# The operators whose nodes the session may take out, or whose outputs it asks for.
_EDITED = ("Fetch", "SplitByRef")


@dataclass(frozen=True)
class Arguments:
    """What a session was asked for, which is what it takes to open it again."""

    source: str | bytes
    stamp: Stamp
    options: ort.SessionOptions
    owns_options: bool
    providers: Providers | None
    provider_options: Sequence[dict[Any, Any]] | None
    backend: str
    device_id: int | None
    others: dict[str, Any]

    @property
    def is_stale(self) -> bool:
        """Whether the model's file has been changed or removed since."""
        return stamp(self.source) != self.stamp


@dataclass
class Prepared:
    """``outputs`` holds the declared ones, or is None if onnxruntime sees the model as it was given."""

    source: str | bytes
    data_files: set[str] = field(default_factory=set)
    outputs: dict[str, Fact] | None = None
    columns: dict[int, str] = field(default_factory=dict)
    views: Views = field(default_factory=Views)
    data_folder: str | None = None


def source_of(source: ModelSource) -> str | bytes:
    if isinstance(source, onnx.ModelProto):
        return source.SerializeToString()
    if isinstance(source, str | os.PathLike):
        return os.path.abspath(source)
    if not isinstance(source, bytes):
        raise TypeError(f"expected a path, a ModelProto or its bytes, not {type(source).__name__}")
    return source


def stamp(source: str | bytes) -> Stamp:
    """Tells a model's file from a later one of the same name."""
    if isinstance(source, bytes) or not os.path.isfile(source):
        return None
    status = os.stat(source)
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def opening(
    arguments: Arguments, backend: Backend, run_only: bool, parsed: onnx.ModelProto | None
) -> Iterator[tuple[Prepared, Providers | None]]:
    """Gives the model and the providers to load. The options are ready for that until the block ends."""
    options = arguments.options
    output_limit(options)
    try:
        with lifetime.creation_lock, contextlib.ExitStack() as stack:
            prepared = _prepare(arguments, backend, run_only, parsed)
            providers = stack.enter_context(backend.loading(options))
            stack.enter_context(_external_data_in(prepared.data_folder, options, arguments.owns_options))
            if holds_our_provider(options):  # Overriding it is what reused options need.
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Specified 'providers'")
            yield prepared, providers
    except UnicodeDecodeError as error:  # Of a name, or of onnxruntime's message about one.
        text = error.object.decode(errors="replace")
        raise InvalidModelError(f"the model is damaged: it holds text that is not UTF-8 ({text})") from None
    except Exception as error:
        raise translate(error, backend.original_error) from None


@contextlib.contextmanager
def _external_data_in(folder: str | None, options: ort.SessionOptions, keep: bool) -> Iterator[None]:
    """Left in a caller's options, the folder would make their next model read this one's weights.

    Our own can ``keep`` it, which spares the warning that onnxruntime logs on a change.
    """
    if folder is None or config_entry(options, EXTERNAL_DATA_ENTRY) == folder:
        yield
        return
    options.add_session_config_entry(EXTERNAL_DATA_ENTRY, folder)
    try:
        yield
    finally:
        if not keep:
            options.add_session_config_entry(EXTERNAL_DATA_ENTRY, "")


def _prepare(
    arguments: Arguments, backend: Backend, run_only: bool, parsed: onnx.ModelProto | None
) -> Prepared:
    """Checks the model's ``ai.segops`` nodes, and rewrites it in memory where the session needs that.

    ``parsed`` is the source as the caller holds it, if it does. That is neither changed nor kept.
    """
    source, options = arguments.source, arguments.options
    if _is_ort_format(source):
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
    if any(fact and fact.element_type == UNKNOWN for node in needs_types for fact in node.inputs):
        declare_types(model, folder)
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


def _is_ort_format(source: str | bytes) -> bool:
    if isinstance(source, bytes):
        return source[4:8] == b"ORTM"
    with open(source, "rb") as file:
        return file.read(8)[4:] == b"ORTM"
