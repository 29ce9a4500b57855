"""``InferenceSession``."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.files import ModelSource
from onnx_segops.runtime import lifetime, pickling
from onnx_segops.runtime.backends.choice import Placement, Providers, place
from onnx_segops.runtime.backends.cuda.checks import DeferredChecks, directly
from onnx_segops.runtime.backends.cuda.graph_binding import GraphBinding
from onnx_segops.runtime.backends.cuda.graphs import Replays
from onnx_segops.runtime.backends.python.guards import guarded_run, is_memory_capped
from onnx_segops.runtime.binding import Binding
from onnx_segops.runtime.callbacks import Callback, answering
from onnx_segops.runtime.failures import InvalidArgument, translate
from onnx_segops.runtime.feeds import BFLOAT16_TYPE, Feeds, for_keeping, run_with_bfloat16
from onnx_segops.runtime.loading.opening import Arguments, opening, source_of, stamp
from onnx_segops.runtime.loading.preparation import Prepared
from onnx_segops.runtime.options import default_options
from onnx_segops.schemas.facts import Dim
from onnx_segops.schemas.types import tensor_type_string

RunGraph = Callable[[Sequence[str], Mapping[str, Any], Any], list[Any]]


@dataclass(frozen=True)
class ViewArg:
    """Describes, like ``onnxruntime.NodeArg``, an output that is returned as a view."""

    name: str
    type: str
    shape: list[Dim]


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
        source = source_of(path_or_bytes)
        options = sess_options or default_options()
        arguments = Arguments(
            source=source,
            stamp=stamp(source),
            options=options,
            owns_options=sess_options is None,
            providers=providers,
            provider_options=provider_options,
            backend=backend,
            device_id=device_id,
            others=kwargs,
        )
        # A saved optimized model must keep its splits.
        self._open(arguments, run_only=not options.optimized_model_filepath)

    @lifetime.awaited
    def _open(self, arguments: Arguments, run_only: bool) -> None:
        lifetime.stop_if_exiting()
        placement = place(
            arguments.backend, arguments.providers, arguments.provider_options, arguments.device_id
        )
        with opening(arguments, placement, run_only) as (prepared, providers):
            keywords = arguments.others | {"enable_fallback": 0}
            super().__init__(prepared.source, arguments.options, providers, **keywords)
            lifetime.keep_when_forked(self._sess)
            placement.confirm(self.get_providers())
            self._describe(prepared, placement)
            self._serve_gpu(placement)
        self._arguments, self._backend, self._prepared = arguments, placement.backend, prepared
        self._run_only = run_only
        self._whole_session: InferenceSession | None = None

    def _describe(self, prepared: Prepared, placement: Placement) -> None:
        parts = prepared.views.parts
        outputs = {arg.name: arg for arg in super().get_outputs()}
        self._inputs = [arg for arg in super().get_inputs() if arg.name not in parts]
        # onnxruntime's Python-side checks cost as much as a small kernel, and Feeds has done them.
        self._run_graph: RunGraph = self._sess.run
        if BFLOAT16_TYPE in {
            a.type for a in (*self._inputs, *self.get_overridable_initializers(), *outputs.values())
        }:
            self._run_graph = functools.partial(run_with_bfloat16, self._sess)
        if prepared.calls_python:
            self._run_graph = guarded_run()(self._run_graph)
        self._must_watch_for_a_cap = prepared.calls_python and not prepared.suits_a_cap
        declared = prepared.outputs or {}
        for name in parts.keys() & declared.keys():
            shape = declared[name].shape or parts[name].shape or ()
            outputs[name] = ViewArg(name, tensor_type_string(parts[name].element_type), list(shape))
        self._output_names = list(outputs if prepared.outputs is None else declared)
        self._outputs = [outputs[name] for name in self._output_names]
        self._feeds = Feeds(self._inputs, self.get_overridable_initializers(), placement.is_on_cuda_provider)
        self._declared = frozenset(self._output_names)
        self._views = prepared.views or None
        self._usually_asked = prepared.views.graph_outputs(self._output_names)

    def _serve_gpu(self, placement: Placement) -> None:
        """``_run_native(run, *args)`` calls a method of onnxruntime's whose last argument is run options."""
        self._run_native: Callable[..., Any] = (
            DeferredChecks(placement.captures) if placement.is_on_cuda_provider else directly
        )
        self._cuda_provider_gpu = placement.device if placement.is_on_cuda_provider else None
        self._replays = None
        if placement.captures and placement.device is not None:
            self._replays = Replays(
                self._sess, placement.device, self._run_native, placement.is_on_cuda_provider
            )
            self._run_native = self._replays.run_uncaptured
            self._run_graph = functools.partial(self._replays.run, self._run_graph)
        elif placement.is_on_cuda_provider:
            self._run_graph = functools.partial(self._run_native, self._run_graph)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the model again, with this session's backend and settings."""
        return pickling.reopen, (type(self), pickling.record(self._arguments, self.get_session_options()))

    @property
    def backend(self) -> str:
        """The backend that runs this session's ``ai.segops`` nodes."""
        return self._backend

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
            names = self._checked(output_names) if output_names else self._output_names
            return self._evaluate(names, input_feed, run_options)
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

    def _checked(self, output_names: Sequence[str] | None) -> Sequence[str]:
        if output_names and not self._declared.issuperset(output_names):
            unknown = next(name for name in output_names if name not in self._declared)
            known = ", ".join(self._output_names)
            raise InvalidArgument(f"'{unknown}' is not an output (the model's outputs: {known})")
        return output_names or self._output_names

    @lifetime.awaited
    def _evaluate(
        self, names: Sequence[str], feeds: Mapping[str, Any], options: ort.RunOptions | None
    ) -> list[Any]:
        if lifetime.exiting_thread:
            lifetime.stop_if_exiting()
        if self._must_watch_for_a_cap and is_memory_capped() and self._opens_whole():
            return self._whole()._evaluate(names, feeds, options)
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

    def _opens_whole(self) -> bool:
        """If not, this session goes on by itself, less safely."""
        try:
            self._whole()
        except Exception:  # Its file is gone, or the cap leaves no room for a twin.
            self._must_watch_for_a_cap = False
        return self._must_watch_for_a_cap

    def _whole(self) -> InferenceSession:
        """This session, or if its graph takes shortcuts for ``run``, a twin without, made on first use."""
        if not self._prepared.is_run_only:
            return self
        if self._whole_session is not None:  # Another thread may hold the lock for a long load.
            return self._whole_session
        with lifetime.creation_lock:
            if self._whole_session is None:
                if self._arguments.is_stale:
                    raise InvalidModelError(
                        f"this call must load {self._arguments.source!r} again, which was changed or removed "
                        "after the session was opened"
                    )
                twin = InferenceSession.__new__(InferenceSession)
                twin._open(self._arguments, run_only=False)
                self._whole_session = twin
            return self._whole_session

    @lifetime.awaited
    def _on_whole_graph(self, method: Callable[..., Any], *args: Any) -> Any:
        """Calls a method of onnxruntime's, on a graph without the shortcuts that only ``run`` can take."""
        lifetime.stop_if_exiting()
        try:
            whole = self._whole()
            with guarded_run() if whole._prepared.calls_python else contextlib.nullcontext():
                return method(whole, *args)
        except Exception as error:
            raise translate(error) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, ort.OrtValue],
        run_options: ort.RunOptions | None = None,
    ) -> Sequence[ort.OrtValue]:
        names, feeds = self._checked(output_names), self._feeds.normalise(input_dict_ort_values)
        for name, value in feeds.items():
            if not isinstance(value, ort.OrtValue):
                raise InvalidArgument(f"input '{name}' is not an OrtValue: give arrays to run")
        run = functools.partial(self._on_whole_graph, ort.InferenceSession.run_with_ort_values)
        return self._run_native(run, names, feeds, run_options)

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        if self._replays:  # A later replay could overwrite the results: see graph_binding.py.
            raise InvalidArgument(
                "run_with_ortvaluevector cannot be used with enable_cuda_graph: use a binding"
            )
        self._feeds.check_names(feed_names)
        method = ort.InferenceSession.run_with_ortvaluevector
        others = (feed_names, feeds, fetch_names, fetches, fetch_devices)
        self._run_native(lambda options: self._on_whole_graph(method, options, *others), run_options)

    def io_binding(self) -> ort.IOBinding:
        if self._replays:
            return self._on_whole_graph(GraphBinding, self._feeds, self._replays.layout)
        return self._on_whole_graph(Binding, self._feeds, self._cuda_provider_gpu)

    def run_with_iobinding(self, iobinding: ort.IOBinding, run_options: ort.RunOptions | None = None) -> None:
        if isinstance(iobinding, Binding):
            iobinding.prepare_run()
        run = functools.partial(self._on_whole_graph, ort.InferenceSession.run_with_iobinding)
        (self._replays.run_bound if self._replays else self._run_native)(run, iobinding, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback,
        user_data: Any,
        run_options: ort.RunOptions | None = None,
    ) -> Any:
        if self._replays:
            raise InvalidArgument(
                "run_async cannot be used with enable_cuda_graph, which makes one run at a time"
            )
        names = self._checked(output_names)
        for arg in self._outputs:
            if arg.type == BFLOAT16_TYPE and arg.name in names:
                raise InvalidArgument(f"run_async cannot return '{arg.name}', which is bfloat16: use run")
        feeds = {name: for_keeping(value) for name, value in self._feeds.normalise(input_feed).items()}
        with answering(callback, feeds) as report:
            method = ort.InferenceSession.run_async
            return self._on_whole_graph(method, names, feeds, report, user_data, run_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Opens the model again on other providers, which must suit a backend that was asked for by name."""
        arguments = replace(self._arguments, providers=providers, provider_options=provider_options)
        self._open(arguments, self._run_only)
