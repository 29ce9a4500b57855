"""onnxruntime's CUDA provider keeps graphs and library handles for each thread that has run a capturing
session, and never frees them. So one thread makes the runs of all but the main one.
"""

import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class GraphThread:
    """Calls ``function`` for one caller at a time.

    A ThreadPoolExecutor would refuse work once the main thread has ended, while a server's threads go on.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls: queue.SimpleQueue[Any] | None = None

    def __call__(self, *args: Any) -> Any:
        if threading.current_thread() is threading.main_thread():
            return self._function(*args)
        if self._calls is None:
            calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
            threading.Thread(target=_serve, args=(calls,), name="segops-cuda-graphs", daemon=True).start()
            weakref.finalize(self, calls.put, None).atexit = False
            self._calls = calls
        outcome: Future[Any] = Future()
        self._calls.put((outcome, self._function, args))
        return outcome.result()


def _serve(calls: queue.SimpleQueue[Any]) -> None:
    while _answer(calls.get()):  # No variable holds the last call, and with it the session.
        pass


def _answer(call: tuple[Future[Any], Callable[..., Any], tuple[Any, ...]] | None) -> bool:
    if call is not None:
        outcome, function, args = call
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)
    return call is not None
