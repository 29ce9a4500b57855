from collections.abc import Sequence

import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.split_by_ref import SIGNATURE


@kernel(SIGNATURE)
def split_by_ref(
    X: np.ndarray, *, num: int = 0, sections: Sequence[int] | None = None
) -> tuple[np.ndarray, ...]:
    """Splits ``X`` along axis 0 into views of it."""
    return tuple(np.split(X, num or np.cumsum(sections or ())[:-1]))
