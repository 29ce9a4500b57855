from typing import Any

import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.scatter_reduce import SIGNATURE


@kernel(SIGNATURE)
def scatter_reduce(
    data: np.ndarray,
    index: np.ndarray,
    num_segments: np.ndarray | None = None,
    initial: np.ndarray | None = None,
    empty_value: np.ndarray | None = None,
    *,
    reduction: str = "sum",
    wrap_negative: int = 0,
    include_initial: int = 1,
    drop_negative: int = 0,
    return_arg: bool = False,
) -> Any:
    """Reduces the rows of ``data`` that share an ``index``.

    With ``return_arg``, gives the pair of the result and ``arg``.
    """
    count = engine.segment_count(index, num_segments, initial)
    rows = engine.entries(index, drop_negative)
    ids = engine.wrap(index[rows], count)
    result = engine.reduce(
        data,
        rows,
        ids,
        count,
        reduction,
        initial=initial,
        include_initial=include_initial,
        empty_value=empty_value,
    )
    return (result, engine.first_rows(data, rows, ids, result)) if return_arg else result
