"""onnxruntime without our library."""

import onnxruntime as ort

from onnx_segops.runtime.feeds import _to_ort_value, to_array
from tests.support.runners import options


def run_stock(model, feeds, threads=1):
    """One thread by default, since ScatterND races on more."""
    source = model if isinstance(model, str) else model.SerializeToString()
    session = ort.InferenceSession(source, options(threads), ["CPUExecutionProvider"])
    values = {name: _to_ort_value(array) for name, array in feeds.items()}
    return [to_array(value) for value in session.run_with_ort_values(None, values)]
