import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.segment_ids import SIGNATURE


@kernel(SIGNATURE)
def segment_ids(segments: np.ndarray, *, encoding: str = "lengths") -> np.ndarray:
    """Every i, repeated as often as segment i is long."""
    lengths = segments if encoding == "lengths" else np.diff(segments)
    return np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
