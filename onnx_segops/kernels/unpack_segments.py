import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.unpack_segments import SIGNATURE


@kernel(SIGNATURE)
def unpack_segments(
    segments: np.ndarray, packed: np.ndarray, *, max_length: int = -1, encoding: str = "lengths"
) -> np.ndarray:
    """Concatenates each segment's rows of ``packed``, dropping the padding."""
    lengths = (segments if encoding == "lengths" else np.diff(segments)).astype(np.int64)
    return packed[np.arange(packed.shape[1]) < lengths[:, None]]
