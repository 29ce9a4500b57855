"""From the arguments of ``InferenceSession`` to the ones that onnxruntime's is given."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import CheckedNode, analyse
from onnx_segops.graph.external import external_files, follow_links, has_linked_data
from onnx_segops.graph.files import ModelSource, read_model, require_graph
from onnx_segops.graph.formats import is_ort_format, text_format_of
from onnx_segops.graph.functions import our_callers
from onnx_segops.graph.graphs import copy_of, standard_opset, walk_nodes
from onnx_segops.graph.inlining import inline_users
from onnx_segops.graph.opsets import raise_opset
from onnx_segops.runtime import lifetime
from onnx_segops.runtime.backends.interface import Backend, Providers
from onnx_segops.runtime.failures import translate
from onnx_segops.runtime.library import get_library_path
from onnx_segops.runtime.loading.columns import LEAST_OPSET, Column, Marked, expose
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
    """``outputs`` holds the declared ones, or is None if onnxruntime sees the model as it was given.

    ``place`` is the model's file, or the folder that was stated for its ``data_files``. ``data_folder`` is
    where onnxruntime must look for them.
    """

    source: str | bytes
    data_files: set[str] = field(default_factory=set)
    place: Path | None = None
    outputs: dict[str, Fact] | None = None
    columns: dict[int, Column] = field(default_factory=dict)
    views: Views = field(default_factory=Views)
    data_folder: str | None = None
    follows_links: bool = False
    # The model for onnxruntime to save, if ``source`` has edits that only this session understands.
    to_save: bytes | None = None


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
            keep = arguments.owns_options and not prepared.follows_links
            stack.enter_context(_external_data_in(prepared.data_folder, options, keep))
            if holds_our_provider(options):  # Overriding it is what reused options need.
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "Specified 'providers'")
            if prepared.to_save is not None:
                stack.enter_context(_saved(prepared.to_save, options, providers, backend))
                prepared.to_save = None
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
    before = config_entry(options, EXTERNAL_DATA_ENTRY)
    if folder is None or before == folder:
        yield
        return
    options.add_session_config_entry(EXTERNAL_DATA_ENTRY, folder)
    try:
        yield
    finally:
        if not keep:
            options.add_session_config_entry(EXTERNAL_DATA_ENTRY, before or "")


@contextlib.contextmanager
def _saved(
    model: bytes, options: ort.SessionOptions, providers: Providers | None, backend: Backend
) -> Iterator[None]:
    """Has onnxruntime save this model, and not the one that is loaded in the block."""
    if backend.replaces_nodes:
        options.register_custom_ops_library(get_library_path())
    ort.InferenceSession(model, options, providers, enable_fallback=0)
    path, options.optimized_model_filepath = options.optimized_model_filepath, ""
    try:
        yield
    finally:
        options.optimized_model_filepath = path


def _prepare(
    arguments: Arguments, backend: Backend, run_only: bool, parsed: onnx.ModelProto | None
) -> Prepared:
    """Checks the model's ``ai.segops`` nodes, and rewrites it in memory where the session needs that.

    ``parsed`` is the source as the caller holds it, if it does. That is neither changed nor kept.
    """
    source, options = arguments.source, arguments.options
    if is_ort_format(source):
        if backend.replaces_nodes:
            raise InvalidModelError(
                f"the {backend.name} backend cannot run a model in ORT format: use backend cpu"
            )
        return Prepared(source)
    folder = config_entry(options, EXTERNAL_DATA_ENTRY) or None
    model = read_model(source, folder) if parsed is None else require_graph(parsed, "the given model")
    files = external_files(model)
    place = _place(source, folder) if files else None
    is_inlined, is_linked = bool(our_callers(model)), bool(place and has_linked_data(model, place))
    if model is parsed and (is_inlined or is_linked or _may_be_edited(model, backend)):
        model = copy_of(model)
    nodes = analyse(inline_users(model, in_place=True) if is_inlined else model)
    if any(map(_is_inner_fetch, nodes)) and standard_opset(model) < LEAST_OPSET:
        raise_opset(model)
        nodes = analyse(model)
    folder = follow_links(model, place) if place else folder
    needs_types = [
        node
        for node in nodes
        if backend.replaces_nodes or node.signature.name == "SplitByRef" or _is_inner_fetch(node)
    ]
    if any(fact and fact.element_type == UNKNOWN for node in needs_types for fact in node.inputs):
        declare_types(model, folder)
        nodes = analyse(model)
    backend.check(nodes)
    run_only = run_only and not backend.binds_every_run

    fetches = [Marked.of(node) for node in nodes if node.signature.name == "Fetch"]
    views = find_views(model.graph, nodes) if run_only else Views()
    is_edited = bool(fetches or (nodes and backend.replaces_nodes))
    if not (is_inlined or is_edited or views):
        if not (text_format_of(source) or is_linked):  # onnxruntime 1.24.1 follows no link by itself.
            return Prepared(source, files, place)
        return Prepared(model.SerializeToString(), files, place, data_folder=folder, follows_links=is_linked)

    to_save = model.SerializeToString() if is_edited and options.optimized_model_filepath else None
    outputs = {value.name: Fact.of_type(value.type) for value in model.graph.output}
    outer = [fetch.name for fetch in fetches if not fetch.in_subgraph]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outer if name not in outputs)
    kept = [node for node in nodes if node.in_subgraph or node.proto.output[0] not in views.parts]
    backend.rewrite(model, kept, options, run_only)
    columns = expose(model, fetches)
    take_out(model, views)
    return Prepared(
        model.SerializeToString(), files, place, outputs, columns, views, folder, is_linked, to_save
    )


def _is_inner_fetch(node: CheckedNode) -> bool:
    return node.in_subgraph and node.signature.name == "Fetch"


def _place(source: str | bytes, folder: str | None) -> Path | None:
    if isinstance(source, str) and (folder is None or os.path.abspath(folder) == os.path.dirname(source)):
        return Path(source)
    return None if folder is None else Path(folder).absolute()


def _may_be_edited(model: onnx.ModelProto, backend: Backend) -> bool:
    ours = (node for node in walk_nodes(model.graph.node) if node.domain == DOMAIN)
    return any(backend.replaces_nodes or node.op_type in _EDITED for node in ours)
