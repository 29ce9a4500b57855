"""The functions that a library with CUDA exports: see ``cuda/provider/exports.cc``."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from onnx_segops.runtime.failures import InvalidArgument
from onnx_segops.runtime.library import load_library

_PARAMETERS = {
    "SegopsAllocate": [c_int, c_size_t, POINTER(c_void_p)],
    "SegopsBeginRun": [c_void_p],
    "SegopsCopy": [c_void_p, c_int, c_void_p, c_int, c_size_t],
    "SegopsFree": [c_int, c_void_p],
    "SegopsReleaseGraphChecks": [c_void_p],
    "SegopsRunOperator": [c_void_p],
}
_ERRORS = {1: InvalidArgument, 2: MemoryError, 3: RuntimeError}


@functools.cache
def cuda_library() -> ctypes.CDLL:
    library = ctypes.CDLL(load_library().path)
    for name, parameters in _PARAMETERS.items():
        getattr(library, name).argtypes = parameters
    library.SegopsLastError.restype = c_char_p
    library.SegopsCreateGraphChecks.restype = c_void_p
    return library


def check(outcome: int) -> None:
    """Raises the failure that a function has just reported on this thread, if any."""
    if outcome:
        raise _ERRORS[outcome](cuda_library().SegopsLastError().decode()) from None


def wait_for_default_stream(device: int) -> None:
    check(cuda_library().SegopsWait(device))


class DeferredChecks:
    """Under CUDAExecutionProvider, reads the kernels' checks after a run, so that no node waits.

    Our own provider does that itself. A session that ``captures`` CUDA graphs keeps their checks here, and
    must make one run at a time.
    """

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
