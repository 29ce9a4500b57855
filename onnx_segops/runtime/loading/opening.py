"""From the arguments of ``InferenceSession`` to the ones that onnxruntime's is given."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.files import ModelSource
from onnx_segops.runtime import lifetime
from onnx_segops.runtime.backends.interface import Backend, Providers
from onnx_segops.runtime.failures import translate
from onnx_segops.runtime.loading.preparation import Prepared, prepare
from onnx_segops.runtime.options import external_data_in, holds_our_provider, output_limit

Stamp = tuple[int, int] | None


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
    with _failures_translated(backend), lifetime.creation_lock, contextlib.ExitStack() as stack:
        prepared = prepare(arguments.source, parsed, backend, options, run_only)
        providers = stack.enter_context(backend.loading(options))
        stack.enter_context(external_data_in(prepared.data_folder, options, keep=arguments.owns_options))
        if holds_our_provider(options):  # Overriding it is what reused options need.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Specified 'providers'")
        yield prepared, providers


@contextlib.contextmanager
def _failures_translated(backend: Backend) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:  # Of a name, or of onnxruntime's message about one.
        text = error.object.decode(errors="replace")
        raise InvalidModelError(f"the model is damaged: it holds text that is not UTF-8 ({text})") from None
    except Exception as error:
        raise translate(error, backend.original_error) from None
