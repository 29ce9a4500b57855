"""The cuda backend, as a session sees it."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.graph.analysis import CheckedNode
from onnx_segops.runtime.backends.cuda.binding import CudaBinding, GraphBinding
from onnx_segops.runtime.backends.cuda.graphs import Replays, refuse_sizes_from_data
from onnx_segops.runtime.backends.cuda.library import DeferredChecks, wait_for_default_stream
from onnx_segops.runtime.backends.cuda.providers import GPU_PROVIDERS, add_our_provider, require_cuda_provider
from onnx_segops.runtime.backends.interface import Backend, NamedProviders, Providers, RunGraph
from onnx_segops.runtime.binding import Binding
from onnx_segops.runtime.failures import InvalidArgument
from onnx_segops.runtime.feeds import Feeds

_WITHOUT_GRAPHS = {
    "run_async": ", which makes one run at a time",
    # A later replay could overwrite the results: see GraphBinding.
    "run_with_ortvaluevector": ": use a binding",
}


class CudaBackend(Backend):
    """Runs on CUDAExecutionProvider, or on our provider if there are no ``providers``."""

    name = "cuda"
    _captures = False

    def __init__(self, providers: NamedProviders, device: int) -> None:
        super().__init__(providers)
        self._device, self._is_on_cuda_provider = device, bool(providers)
        self._checked: Callable[..., Any] = operator.call
        if self._is_on_cuda_provider:
            self._checked, self.wait_for_gpu = DeferredChecks(self._captures), wait_for_default_stream

    @contextlib.contextmanager
    def loading(self, options: ort.SessionOptions) -> Iterator[Providers | None]:
        if self._captures and options.execution_mode == ort.ExecutionMode.ORT_PARALLEL:
            raise InvalidInputError("enable_cuda_graph needs the sequential execution mode")
        if self._is_on_cuda_provider:
            require_cuda_provider(options)
        else:
            add_our_provider(options, self._device, self._captures)
        self.register(options)
        yield list(self.providers.items()) or None

    def attach(self, session: ort.InferenceSession, run: RunGraph) -> RunGraph:
        # onnxruntime falls back to the CPU without raising.
        if not set(GPU_PROVIDERS).intersection(session.get_providers()):
            raise BackendUnavailableError(
                "backend 'cuda' is unavailable: onnxruntime could not start its provider"
            )
        return self._wrap(session, run)

    def _wrap(self, session: ort.InferenceSession, run: RunGraph) -> RunGraph:
        return functools.partial(self._checked, run) if self._is_on_cuda_provider else run

    def run_values(self, run: Callable[..., Any], *args: Any) -> Any:
        return self._checked(run, *args)

    def binding(self, session: ort.InferenceSession, feeds: Feeds) -> Binding:
        return CudaBinding(session, feeds, self._device if self._is_on_cuda_provider else None)


class CudaGraphBackend(CudaBackend):
    """With ``enable_cuda_graph``."""

    _captures = binds_every_run = True

    def check(self, nodes: Sequence[CheckedNode]) -> None:
        refuse_sizes_from_data(nodes)

    def _wrap(self, session: ort.InferenceSession, run: RunGraph) -> RunGraph:
        self._replays = Replays(session._sess, self._device, self._checked, self._is_on_cuda_provider)
        return functools.partial(self._replays.run, run)

    def check_method(self, name: str) -> None:
        raise InvalidArgument(f"{name} cannot be used with enable_cuda_graph{_WITHOUT_GRAPHS[name]}")

    def run_values(self, run: Callable[..., Any], *args: Any) -> Any:
        return self._replays.run_uncaptured(run, *args)

    def binding(self, session: ort.InferenceSession, feeds: Feeds) -> Binding:
        return GraphBinding(session, feeds, self._replays.layout)

    def run_bound(
        self, run: Callable[..., Any], binding: ort.IOBinding, options: ort.RunOptions | None
    ) -> None:
        self._replays.run_bound(run, binding, options)
