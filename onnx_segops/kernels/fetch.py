from collections.abc import Sequence

import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.fetch import SIGNATURE


@kernel(SIGNATURE)
def fetch(
    X: np.ndarray, *, col: int = 0, data_type: int | None = None, dims: Sequence[int] | None = None
) -> np.ndarray:
    """A copy of ``X``, which must match ``data_type`` and ``dims``."""
    return X.copy()
