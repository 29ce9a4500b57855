"""The callback of ``run_async``."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from onnx_segops.runtime import lifetime
from onnx_segops.runtime.failures import OriginalError

Callback = Callable[[Any, Any, str], None]


@contextlib.contextmanager
def answering(callback: Callback, feeds: dict[str, Any], original_error: OriginalError) -> Iterator[Callback]:
    """Gives the callback for a run that the block starts. The interpreter's exit waits for it."""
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
            lifetime.unanswered.discard(token)

    lifetime.unanswered.add(token)
    try:
        yield report
    except BaseException:
        lifetime.unanswered.discard(token)
        raise
