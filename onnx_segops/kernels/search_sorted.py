import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.search_sorted import SIGNATURE


@kernel(SIGNATURE)
def search_sorted(sorted: np.ndarray, values: np.ndarray, *, right: int = 0) -> np.ndarray:
    """Where each of ``values`` would go in its row of ``sorted``."""
    size, flat = sorted.shape[-1], sorted.reshape(-1)
    rows = values.reshape(-1, values.shape[-1] if sorted.ndim > 1 else values.size)
    starts, is_nan = np.arange(len(rows))[:, None] * size, rows != rows
    positions = np.zeros(rows.shape, np.int64)
    while size:  # The steps of the compiled kernels, which decide the result for unsorted input.
        step = max(size // 2, 1)
        probed = flat[starts + positions + (step - 1)]
        is_before = (probed <= rows) | is_nan if right else (probed < rows) | (is_nan & (probed == probed))
        positions += step * is_before
        size -= step
    return positions.reshape(values.shape)
