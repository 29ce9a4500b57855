"""What a session asks of its backend."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnxruntime as ort

from onnx_segops.graph.analysis import CheckedNode
from onnx_segops.runtime.binding import Binding
from onnx_segops.runtime.feeds import Feeds
from onnx_segops.runtime.library import get_library_path
from onnx_segops.runtime.options import holds_our_provider

CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]]
NamedProviders = dict[str, dict[Any, Any]]
RunGraph = Callable[[Sequence[str], Mapping[str, Any], Any], list[Any]]


class Backend:
    """Serves one session, which calls the methods in this order. The defaults suit compiled kernels.

    A model is prepared ``run_only`` if it may take shortcuts that suit ``run`` and ``fetch``, but not bound
    inputs and outputs. Calls that cannot take them go to a twin session, which has a backend of its own.
    """

    name: str
    # Whether ``rewrite`` replaces our nodes, for which it needs the types of their inputs.
    replaces_nodes = False
    # Whether ``run`` binds its inputs and outputs too, so that no model is ``run_only``.
    binds_every_run = False
    # Whether ``rewrite`` has taken shortcuts. If given, the function says that runs must now avoid them.
    has_shortcuts = False
    shortcuts_are_unsafe: Callable[[], bool] | None = None
    # If given, it waits for a GPU's default stream, with which the session's own does not take turns.
    wait_for_gpu: Callable[[int], None] | None = None

    def __init__(self, providers: NamedProviders) -> None:
        self.providers = providers

    def check(self, nodes: Sequence[CheckedNode]) -> None:
        """Refuses valid nodes that this backend cannot run."""

    def rewrite(
        self,
        model: onnx.ModelProto,
        nodes: Sequence[CheckedNode],
        options: ort.SessionOptions,
        run_only: bool,
    ) -> None:
        """Edits the model in place."""

    @contextlib.contextmanager
    def loading(self, options: ort.SessionOptions) -> Iterator[Providers | None]:
        """Readies the options for the block, and gives the ``providers`` argument, which overrides theirs."""
        self.register(options)
        if self.providers or (options.has_providers() and not holds_our_provider(options)):
            yield list(self.providers.items()) or None
        else:
            yield [CPU_PROVIDER]

    def register(self, options: ort.SessionOptions) -> None:
        options.register_custom_ops_library(get_library_path())

    def attach(self, session: ort.InferenceSession, run: RunGraph) -> RunGraph:
        """Once the model is loaded, wraps what ``run`` and ``fetch`` call. Each wrapper slows every run."""
        return run

    def check_method(self, name: str) -> None:
        """Refuses ``run_async`` or ``run_with_ortvaluevector``, if this backend cannot serve it."""

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds every other call into onnxruntime."""
        return contextlib.nullcontext()

    def run_values(self, run: Callable[..., Any], *args: Any) -> Any:
        """Makes a run on OrtValues. The last argument is the run's options."""
        return run(*args)

    def binding(self, session: ort.InferenceSession, feeds: Feeds) -> Binding:
        return Binding(session, feeds)

    def run_bound(
        self, run: Callable[..., Any], binding: ort.IOBinding, options: ort.RunOptions | None
    ) -> None:
        self.run_values(run, binding, options)

    def original_error(self, message: str) -> BaseException | None:
        """The kernel's exception behind an error of onnxruntime's, if there is one."""
        return None
