from typing import Any

import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.segment_reduce import SIGNATURE


@kernel(SIGNATURE)
def segment_reduce(
    data: np.ndarray,
    segments: np.ndarray,
    empty_value: np.ndarray | None = None,
    *,
    reduction: str = "sum",
    encoding: str = "lengths",
    return_arg: bool = False,
) -> Any:
    """Reduces each run of consecutive rows to one row.

    With ``return_arg``, gives the pair of the result and ``arg``.
    """
    rows, ids, count = engine.runs(segments, encoding, data)
    result = engine.reduce(data, rows, ids, count, reduction, empty_value=empty_value)
    return (result, engine.first_rows(data, rows, ids, result)) if return_arg else result
