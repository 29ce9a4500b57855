"""Keeps from onnxruntime-extensions what it would abort on: a failed allocation, a signal, a late run."""

import contextlib
import functools
import os
import resource
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError
from onnx_segops.runtime import lifetime

# For the small allocations around a large one.
_SPARE_BYTES = 1 << 21
# The signals whose handlers commonly raise.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)

_turn = threading.RLock()


def has_memory_limit() -> bool:
    """Whether an allocation that the machine has room for can fail."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return _never_overcommits() or any(limit != resource.RLIM_INFINITY for limit in limits)


def require_memory(size: int, purpose: str) -> None:
    """Raises now, where it can be caught, if the extension's next allocation would fail."""
    try:
        np.empty(size + _SPARE_BYTES, np.uint8)  # Its pages are never touched.
    except (MemoryError, ValueError):
        raise MemoryError(f"cannot allocate {size} bytes for {purpose}") from None


@contextlib.contextmanager
def arena_off(options: ort.SessionOptions) -> Iterator[None]:
    before, options.enable_cpu_mem_arena = options.enable_cpu_mem_arena, False
    try:
        yield
    finally:
        options.enable_cpu_mem_arena = before


@contextlib.contextmanager
def guarded_run() -> Iterator[None]:
    """Under a limit, runs take turns, so that none takes the memory that another has just found free."""
    if lifetime.exiting_thread:  # The extension's exit handler frees what its ops call.
        lifetime.stop_if_exiting()
        raise BackendUnavailableError(
            "backend 'python' is unavailable while the interpreter exits: register the exit handler after "
            "opening the session, or use backend cpu"
        )
    with _turn if has_memory_limit() else contextlib.nullcontext(), _signals_deferred():
        yield


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Handlers run after the run, as on the other backends, and not as an op enters Python."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: handler for n in _SIGNALS if is_main and callable(handler := signal.getsignal(n))}
    arrived: dict[int, None] = {}
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: arrived.setdefault(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, handler in handlers.items():
            if number in arrived:
                handler(number, None)


@functools.cache
def _never_overcommits() -> bool:
    try:
        return Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2"
    except OSError:
        return False


def _start_child() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_start_child)
