"""Under CUDAExecutionProvider, the session reads the kernels' checks after a run, so that no node waits.

Our own provider does that itself.
"""

import weakref
from collections.abc import Callable
from typing import Any

from onnx_segops.runtime.backends.cuda.library import check, cuda_library


class DeferredChecks:
    """A session that ``captures`` CUDA graphs keeps their checks here, and must make one run at a time."""

    def __init__(self, captures: bool) -> None:
        self._library = cuda_library()
        self._graph_checks = self._library.SegopsCreateGraphChecks() if captures else None
        if captures:
            weakref.finalize(self, self._library.SegopsReleaseGraphChecks, self._graph_checks).atexit = False

    def __call__(self, run: Callable[..., Any], *args: Any) -> Any:
        try:
            check(self._library.SegopsBeginRun(self._graph_checks))
            return run(*args)
        finally:  # If the run has failed too, bad input is the likelier cause.
            check(self._library.SegopsEndRun())


def directly(run: Callable[..., Any], *args: Any) -> Any:
    """What stands in its place on any other provider."""
    return run(*args)
