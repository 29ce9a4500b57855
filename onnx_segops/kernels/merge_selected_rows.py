import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.merge_selected_rows import SIGNATURE


@kernel(SIGNATURE)
def merge_selected_rows(
    rows: np.ndarray, values: np.ndarray, *, height: int = -1
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ``rows``, ascending, and the sum of each one's ``values``."""
    distinct, ids = np.unique(rows, return_inverse=True)
    return distinct, engine.reduce(values, np.arange(len(rows)), ids, len(distinct), "sum")
