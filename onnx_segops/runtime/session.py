"""``InferenceSession``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx
import onnxruntime as ort

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.files import ModelSource, parsed_model
from onnx_segops.runtime import lifetime, pickling
from onnx_segops.runtime.backends.choice import choose
from onnx_segops.runtime.backends.interface import Backend, Providers, RunGraph
from onnx_segops.runtime.binding import Binding
from onnx_segops.runtime.failures import InvalidArgument, translate
from onnx_segops.runtime.feeds import BFLOAT16_TYPE, Feeds, for_keeping, run_with_bfloat16
from onnx_segops.runtime.loading.opening import Arguments, Prepared, opening, source_of, stamp
from onnx_segops.runtime.options import default_options
from onnx_segops.schemas.facts import Dim
from onnx_segops.schemas.types import tensor_type_string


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
        options, is_ours = sess_options or default_options(), sess_options is None
        arguments = Arguments(
            source, stamp(source), options, is_ours, providers, provider_options, backend, device_id, kwargs
        )
        # A saved optimized model must keep its splits.
        self._open(arguments, not options.optimized_model_filepath, parsed_model(path_or_bytes))

    @lifetime.awaited
    def _open(self, arguments: Arguments, run_only: bool, parsed: onnx.ModelProto | None = None) -> None:
        lifetime.stop_if_exiting()
        backend = choose(
            arguments.backend, arguments.providers, arguments.provider_options, arguments.device_id
        )
        with opening(arguments, backend, run_only, parsed) as (prepared, providers):
            keywords = arguments.others | {"enable_fallback": 0}
            super().__init__(prepared.source, arguments.options, providers, **keywords)
            lifetime.keep_when_forked(self._sess)
            self._describe(prepared, backend)
        self._arguments, self._backend, self._prepared = arguments, backend, prepared
        self._run_only, self._shortcuts_are_unsafe = run_only, backend.shortcuts_are_unsafe
        self._twin: InferenceSession | None = None

    def _describe(self, prepared: Prepared, backend: Backend) -> None:
        parts = prepared.views.parts
        outputs = {arg.name: arg for arg in super().get_outputs()}
        inputs = [arg for arg in super().get_inputs() if arg.name not in parts]
        overridable = self.get_overridable_initializers()
        # onnxruntime's Python-side checks cost as much as a small kernel, and Feeds has done them.
        run: RunGraph = self._sess.run
        if any(arg.type == BFLOAT16_TYPE for arg in (*inputs, *overridable, *outputs.values())):
            run = functools.partial(run_with_bfloat16, self._sess)
        self._run_graph = backend.attach(self, run)
        self._inputs, self._feeds = inputs, Feeds(inputs, overridable, backend.wait_for_gpu)
        declared = prepared.outputs or {}
        for name in parts.keys() & declared.keys():
            shape = declared[name].shape or parts[name].shape or ()
            outputs[name] = ViewArg(name, tensor_type_string(parts[name].element_type), list(shape))
        self._output_names = list(outputs if prepared.outputs is None else declared)
        self._outputs = [outputs[name] for name in self._output_names]
        self._declared = frozenset(self._output_names)
        self._views = prepared.views or None
        self._usually_asked = prepared.views.graph_outputs(self._output_names)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the model again, with this session's backend and settings."""
        recipe = pickling.record(self._arguments, self._prepared, self.get_session_options())
        return pickling.reopen, (type(self), recipe)

    @property
    def backend(self) -> str:
        """The backend that runs this session's ``ai.segops`` nodes."""
        return self._backend.name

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
            raise self._feeds.explain(translate(error, self._backend.original_error), input_feed) from None

    def fetch(self, input_feed: Mapping[str, Any], run_options: ort.RunOptions | None = None) -> list[Any]:
        """The value of each Fetch node, in the slot that its ``col`` names. Unused slots hold None.

        A branch that is not taken gives None too, and a Loop or Scan a list with one value per iteration.
        """
        columns = self._prepared.columns
        names = [name for column in columns.values() for name in column.outputs]
        try:
            values = self._evaluate(names, input_feed, run_options)
        except Exception as error:
            raise self._feeds.explain(translate(error, self._backend.original_error), input_feed) from None
        named = dict(zip(names, values, strict=True))
        fetched = {col: column.read(named) for col, column in columns.items()}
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
        if (are_unsafe := self._shortcuts_are_unsafe) and are_unsafe() and self._opens_whole():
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
        except Exception:  # Its file is gone, or a memory limit leaves no room for a twin.
            self._shortcuts_are_unsafe = None
        return self._shortcuts_are_unsafe is not None

    def _whole(self) -> InferenceSession:
        """This session, or if its graph takes shortcuts for ``run``, a twin without, made on first use."""
        if not (self._views or self._backend.has_shortcuts):
            return self
        if self._twin is not None:  # Another thread may hold the lock for a long load.
            return self._twin
        with lifetime.creation_lock:
            if self._twin is None:
                if self._arguments.is_stale:
                    raise InvalidModelError(
                        f"this call must load {self._arguments.source!r} again, which was changed or removed "
                        "after the session was opened"
                    )
                twin = InferenceSession.__new__(InferenceSession)
                twin._open(self._arguments, run_only=False)
                self._twin = twin
            return self._twin

    @lifetime.awaited
    def _on_whole_graph(self, method: Callable[..., Any], *args: Any) -> Any:
        """Calls a method of onnxruntime's, on a graph without the shortcuts that only ``run`` can take."""
        lifetime.stop_if_exiting()
        try:
            whole = self._whole()
            with whole._backend.guard():
                return method(whole, *args)
        except Exception as error:
            raise translate(error, self._backend.original_error) from None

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
        return self._backend.run_values(run, names, feeds, run_options)

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        self._backend.check_method("run_with_ortvaluevector")
        self._feeds.check_names(feed_names)
        method = ort.InferenceSession.run_with_ortvaluevector
        others = (feed_names, feeds, fetch_names, fetches, fetch_devices)
        self._backend.run_values(lambda options: self._on_whole_graph(method, options, *others), run_options)

    def io_binding(self) -> ort.IOBinding:
        return self._on_whole_graph(self._backend.binding, self._feeds)

    def run_with_iobinding(self, iobinding: ort.IOBinding, run_options: ort.RunOptions | None = None) -> None:
        if isinstance(iobinding, Binding):
            iobinding.prepare_run()
        run = functools.partial(self._on_whole_graph, ort.InferenceSession.run_with_iobinding)
        self._backend.run_bound(run, iobinding, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: lifetime.Callback,
        user_data: Any,
        run_options: ort.RunOptions | None = None,
    ) -> Any:
        self._backend.check_method("run_async")
        names = self._checked(output_names)
        for arg in self._outputs:
            if arg.type == BFLOAT16_TYPE and arg.name in names:
                raise InvalidArgument(f"run_async cannot return '{arg.name}', which is bfloat16: use run")
        feeds = {name: for_keeping(value) for name, value in self._feeds.normalise(input_feed).items()}
        with lifetime.answering(callback, feeds, self._backend.original_error) as report:
            method = ort.InferenceSession.run_async
            return self._on_whole_graph(method, names, feeds, report, user_data, run_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Opens the model again on other providers, which must suit a backend that was asked for by name."""
        arguments = replace(self._arguments, providers=providers, provider_options=provider_options)
        self._open(arguments, self._run_only)
