import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.segment_softmax import SIGNATURE


@kernel(SIGNATURE)
def segment_softmax(data: np.ndarray, segments: np.ndarray, *, encoding: str = "lengths") -> np.ndarray:
    """A softmax over each run of consecutive rows."""
    rows, ids, _ = engine.runs(segments, encoding, data)
    return engine.softmax(data, rows, ids)
