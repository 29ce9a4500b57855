"""The python backend, as a session sees it."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence

import onnx
import onnxruntime as ort

from onnx_segops.graph.analysis import CheckedNode
from onnx_segops.runtime.backends.interface import Backend, Providers, RunGraph
from onnx_segops.runtime.backends.python import rewriting
from onnx_segops.runtime.backends.python.guards import arena_off, guarded_run, has_memory_limit


def why_no_extensions() -> str | None:
    if importlib.util.find_spec("onnxruntime_extensions") is not None:
        return None
    if sys.version_info >= (3, 14):
        return "onnxruntime-extensions has no release for Python 3.14: use an older one, or backend cpu"
    return "onnxruntime-extensions is not installed: run `pip install 'onnxruntime-extensions<0.16'`"


class PythonBackend(Backend):
    """To survive a memory limit, a model is loaded without onnxruntime's arena, which is slower.

    The arena grows by steps that nothing can foresee, and the extension aborts if one fails.
    """

    name = "python"
    replaces_nodes = True
    _calls_python = False
    _avoids_arena = False

    def rewrite(
        self,
        model: onnx.ModelProto,
        nodes: Sequence[CheckedNode],
        options: ort.SessionOptions,
        run_only: bool,
    ) -> None:
        rewriting.rewrite(model, nodes, options, run_only)
        if nodes:
            self._calls_python, self.has_shortcuts = True, run_only
            self._avoids_arena = not run_only or has_memory_limit()
            self.shortcuts_are_unsafe = None if self._avoids_arena else has_memory_limit

    @contextlib.contextmanager
    def loading(self, options: ort.SessionOptions) -> Iterator[Providers | None]:
        arena = arena_off(options) if self._avoids_arena else contextlib.nullcontext()
        with super().loading(options) as providers, arena:
            yield providers

    def register(self, options: ort.SessionOptions) -> None:
        rewriting.register(options)

    def attach(self, session: ort.InferenceSession, run: RunGraph) -> RunGraph:
        return guarded_run()(run) if self._calls_python else run

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return guarded_run() if self._calls_python else super().guard()

    def original_error(self, message: str) -> BaseException | None:
        return rewriting.original_error(message)
