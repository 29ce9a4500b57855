"""``InferenceSession``."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidInputError
from onnx_segops.runtime import pickling, python_backend
from onnx_segops.runtime.backends import Providers, place
from onnx_segops.runtime.cuda import holds_our_provider
from onnx_segops.runtime.failures import translate
from onnx_segops.runtime.feeds import BFLOAT16_TYPE, Feeds, run_with_bfloat16
from onnx_segops.runtime.library import get_library_path
from onnx_segops.runtime.options import (
    EXTERNAL_DATA_ENTRY,
    config_entry,
    default_options,
    external_data_in,
    output_limit,
)
from onnx_segops.runtime.preparation import Prepared, prepare
from onnx_segops.schemas.facts import Dim
from onnx_segops.schemas.files import ModelSource
from onnx_segops.schemas.types import tensor_type_string

RunGraph = Callable[[Sequence[str], Mapping[str, Any], Any], list[Any]]

# Creating a session edits its options, which callers may share between threads.
_creation_lock = threading.RLock()
# A child forked while another thread held the lock would wait for it forever.
os.register_at_fork(
    before=_creation_lock.acquire,
    after_in_parent=_creation_lock.release,
    after_in_child=_creation_lock.release,
)


@dataclass(frozen=True)
class ViewArg:
    """Describes, like ``onnxruntime.NodeArg``, an output that is returned as a view."""

    name: str
    type: str
    shape: list[Dim]


def _on_whole_graph(name: str) -> Callable[..., Any]:
    """onnxruntime's method of that name, on a graph without the shortcuts that only ``run`` can take."""
    method = getattr(ort.InferenceSession, name)

    @functools.wraps(method)
    def forward(self: InferenceSession, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self._whole(), *args, **kwargs)
        except Exception as error:
            raise translate(error) from None

    return forward


class InferenceSession(ort.InferenceSession):
    """onnxruntime's session, with the ``ai.segops`` operators and ``fetch``.

    ``backend`` is ``auto``, ``python``, ``cpu`` or ``cuda``, and ``device_id`` chooses the GPU. The model
    may be a ModelProto too. The other arguments are onnxruntime's.

    Bad input raises InvalidInputError, and the session stays usable.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: ort.SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        backend: str = "auto",
        device_id: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._placement = place(backend, providers, provider_options, device_id)
        self._wish: dict[str, Any] = {"backend": backend, "device_id": device_id}
        self._source = _path_or_bytes(path_or_bytes)
        self._stamp = pickling.stamp(self._source)
        self._arguments = (sess_options or default_options(), providers, provider_options, kwargs)
        self._owns_options = sess_options is None
        self._whole_session: InferenceSession | None = None
        # A saved optimized model must keep its splits.
        self._open(run_only=not self._arguments[0].optimized_model_filepath)

    def _open(self, run_only: bool) -> None:
        options, _, _, kwargs = self._arguments
        output_limit(options)
        with _creation_lock:
            prepared = prepare(self._source, self.backend, options, run_only)
            if prepared.data_folder and self._owns_options and not config_entry(options, EXTERNAL_DATA_ENTRY):
                # Ours can keep the entry, which spares the warning that onnxruntime logs on a change.
                options.add_session_config_entry(EXTERNAL_DATA_ENTRY, prepared.data_folder)
            providers = self._placement.apply(options)
            if self.backend == "python":
                python_backend.register(options)
            else:
                options.register_custom_ops_library(get_library_path())
            try:
                with external_data_in(prepared.data_folder, options), warnings.catch_warnings():
                    if holds_our_provider(options):  # Overriding it is what reused options need.
                        warnings.filterwarnings("ignore", "Specified 'providers'")
                    kwargs = {**kwargs, "enable_fallback": 0}
                    super().__init__(prepared.source, options, providers, **kwargs)
            except Exception as error:
                raise translate(error) from None
        self._placement.confirm(self.get_providers())
        self._prepared = prepared
        self._describe(prepared)

    def _describe(self, prepared: Prepared) -> None:
        parts = prepared.views.parts
        outputs = {arg.name: arg for arg in super().get_outputs()}
        self._inputs = [arg for arg in super().get_inputs() if arg.name not in parts]
        # onnxruntime's Python-side checks cost as much as a small kernel, and Feeds has done them.
        self._run_graph: RunGraph = self._sess.run
        if BFLOAT16_TYPE in {
            a.type for a in (*self._inputs, *self.get_overridable_initializers(), *outputs.values())
        }:
            self._run_graph = functools.partial(run_with_bfloat16, self._sess)
        declared = prepared.outputs or {}
        for name in parts.keys() & declared.keys():
            shape = declared[name].shape or parts[name].shape or ()
            outputs[name] = ViewArg(name, tensor_type_string(parts[name].element_type), list(shape))
        self._output_names = list(outputs if prepared.outputs is None else declared)
        self._outputs = [outputs[name] for name in self._output_names]
        self._feeds = Feeds(self._inputs, self.get_overridable_initializers())
        self._declared = frozenset(self._output_names)
        self._views = prepared.views or None
        self._usually_asked = prepared.views.graph_outputs(self._output_names)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the model again, with this session's backend and settings."""
        _, providers, provider_options, kwargs = self._arguments
        keywords = {"providers": providers, "provider_options": provider_options, **self._wish}
        recipe = pickling.record(self._source, self._stamp, self.get_session_options(), keywords | kwargs)
        return pickling.reopen, (type(self), recipe)

    @property
    def backend(self) -> str:
        """The backend that runs this session's ``ai.segops`` nodes."""
        return self._placement.backend

    def get_inputs(self) -> list[Any]:
        return list(self._inputs)

    def get_outputs(self) -> list[Any]:
        return list(self._outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: ort.RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all the declared ones."""
        try:
            if not output_names:
                return self._evaluate(self._output_names, input_feed, run_options)
            if not self._declared.issuperset(output_names):
                unknown = next(name for name in output_names if name not in self._declared)
                known = ", ".join(self._output_names)
                raise InvalidInputError(f"'{unknown}' is not an output (the model's outputs: {known})")
            return self._evaluate(output_names, input_feed, run_options)
        except Exception as error:
            raise translate(error) from None

    def fetch(
        self, input_feed: Mapping[str, Any], run_options: ort.RunOptions | None = None
    ) -> list[np.ndarray | None]:
        """The value of each Fetch node, in the slot that its ``col`` names. Unused slots hold None."""
        columns = self._prepared.columns
        try:
            values = self._evaluate(list(columns.values()), input_feed, run_options)
        except Exception as error:
            raise translate(error) from None
        fetched = dict(zip(columns, values, strict=True))
        return [fetched.get(col) for col in range(max(columns, default=-1) + 1)]

    def _evaluate(
        self, names: Sequence[str], feeds: Mapping[str, Any], options: ort.RunOptions | None
    ) -> list[Any]:
        views = self._views
        if type(feeds) is not dict or not self._feeds.are_plain(feeds):
            feeds = self._feeds.normalise(feeds)
            if views is not None and any(isinstance(feeds.get(s.source), ort.OrtValue) for s in views.fed):
                return self._whole()._evaluate(names, feeds, options)
        if views is None:
            return self._run_graph(names, feeds, options) if names else []
        values = dict(feeds)
        for split in views.fed:
            split.apply(values)
        asked = self._usually_asked if names is self._output_names else views.graph_outputs(names)
        for position, value in enumerate(self._run_graph(asked, values, options)):
            values[asked[position]] = value
        for split in views.returned:
            split.apply(values)
        return list(map(values.__getitem__, names))

    def _whole(self) -> InferenceSession:
        """This session, or if its graph takes shortcuts for ``run``, a twin without, made on first use."""
        if not self._prepared.is_run_only:
            return self
        with _creation_lock:
            if self._whole_session is None:
                twin = object.__new__(InferenceSession)
                twin.__dict__.update(self.__dict__)
                twin._open(run_only=False)
                self._whole_session = twin
        return self._whole_session

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, ort.OrtValue],
        run_options: ort.RunOptions | None = None,
    ) -> Sequence[ort.OrtValue]:
        return self._run_with_ort_values(
            output_names or self._output_names, input_dict_ort_values, run_options
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[Any, Any, str], None],
        user_data: Any,
        run_options: ort.RunOptions | None = None,
    ) -> Any:
        feeds = self._feeds.normalise(input_feed)

        def report(results: Any, data: Any, error: str) -> None:
            feeds.clear()  # onnxruntime reads the arrays without holding them, so they live until here.
            callback(results, data, str(python_backend.original_error(error) or error))

        return self._run_async(output_names or self._output_names, feeds, report, user_data, run_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Opens the model again on other providers, which must suit a backend that was asked for by name."""
        self._placement = place(self._wish["backend"], providers, provider_options, self._wish["device_id"])
        options, _, _, kwargs = self._arguments
        self._arguments, self._whole_session = (options, providers, provider_options, kwargs), None
        self._open(run_only=self._prepared.is_run_only)

    _run_async = _on_whole_graph("run_async")
    _run_with_ort_values = _on_whole_graph("run_with_ort_values")
    io_binding = _on_whole_graph("io_binding")
    run_with_iobinding = _on_whole_graph("run_with_iobinding")
    run_with_ortvaluevector = _on_whole_graph("run_with_ortvaluevector")


def _path_or_bytes(source: ModelSource) -> str | bytes:
    if isinstance(source, onnx.ModelProto):
        return source.SerializeToString()
    if isinstance(source, str | os.PathLike):
        return os.path.abspath(source)
    if not isinstance(source, bytes):
        raise TypeError(f"expected a path, a ModelProto or its bytes, not {type(source).__name__}")
    return source
