import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.scatter_softmax import SIGNATURE


@kernel(SIGNATURE)
def scatter_softmax(
    data: np.ndarray,
    index: np.ndarray,
    num_segments: np.ndarray | None = None,
    *,
    wrap_negative: int = 0,
    drop_negative: int = 0,
) -> np.ndarray:
    """A softmax over the rows of ``data`` that share an ``index``."""
    rows = engine.entries(index, drop_negative)
    if wrap_negative and num_segments is not None:
        index = engine.wrap(index, int(num_segments))
    return engine.softmax(data, rows, index[rows])
