"""Sessions at the interpreter's exit and in a forked child, where onnxruntime's own abort or hang."""

import atexit
import contextlib
import ctypes
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeVar

from onnx_segops.runtime.failures import OriginalError

Function = TypeVar("Function", bound=Callable[..., Any])
Callback = Callable[[Any, Any, str], None]

_LONGEST_WAIT_SECONDS = 10

# Creating a session edits its options, which callers may share between threads.
creation_lock = threading.RLock()
# The thread that is shutting the interpreter down, once one is.
exiting_thread: int | None = None
# A token for each ``run_async`` whose callback has not yet returned.
_unanswered: set[object] = set()

_awaited: set[CodeType] = set()
_native_sessions: weakref.WeakSet[Any] = weakref.WeakSet()


def awaited(function: Function) -> Function:
    """Marks a function that enters onnxruntime, which must call ``stop_if_exiting`` first.

    Python ends a daemon thread that wants the GIL back during shutdown, and inside onnxruntime that aborts
    the process. So the exit waits for these functions. It finds them on the stacks, at no cost to a run.
    """
    _awaited.add(function.__code__)
    return function


def stop_if_exiting() -> None:
    if exiting_thread not in (None, threading.get_ident()) and threading.current_thread().daemon:
        raise SystemExit


@contextlib.contextmanager
def answering(callback: Callback, feeds: dict[str, Any], original_error: OriginalError) -> Iterator[Callback]:
    """Gives the callback for a ``run_async`` that the block starts. The interpreter's exit waits for it."""
    token = object()

    def report(results: Any, data: Any, error: str) -> None:
        feeds.clear()  # onnxruntime reads the arrays without holding them, so they live until here.
        try:
            callback(results, data, str(original_error(error) or error))
        except SystemExit:  # As in any other thread.
            pass
        except BaseException:  # It would abort the process.
            traceback.print_exc()
        finally:
            _unanswered.discard(token)

    _unanswered.add(token)
    try:
        yield report
    except BaseException:
        _unanswered.discard(token)
        raise


def wait_at_exit() -> None:
    """Puts the wait before every exit handler that has been registered so far."""
    atexit.unregister(_wait_for_runs)
    atexit.register(_wait_for_runs)


def keep_when_forked(native_session: Any) -> None:
    """A child never frees the sessions that it inherits: that would wait for threads that it lacks."""
    _native_sessions.add(native_session)


def _wait_for_runs() -> None:
    global exiting_thread
    exiting_thread = threading.get_ident()
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while (_is_any_running() or _unanswered) and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_any_running() -> bool:
    stacks = [top for thread, top in sys._current_frames().items() if thread != exiting_thread]
    return any(frame.f_code in _awaited for top in stacks for frame, _ in traceback.walk_stack(top))


def _start_child() -> None:
    creation_lock.release()
    _unanswered.clear()
    for session in _native_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


wait_at_exit()
# A child forked while another thread held the lock would wait for it forever.
os.register_at_fork(
    before=creation_lock.acquire, after_in_parent=creation_lock.release, after_in_child=_start_child
)
