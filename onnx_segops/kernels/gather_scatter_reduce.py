import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.gather_scatter_reduce import SIGNATURE


@kernel(SIGNATURE)
def gather_scatter_reduce(
    data: np.ndarray,
    source: np.ndarray,
    index: np.ndarray,
    num_segments: np.ndarray | None = None,
    initial: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    empty_value: np.ndarray | None = None,
    *,
    reduction: str = "sum",
    wrap_negative: int = 0,
    include_initial: int = 1,
    drop_negative: int = 0,
) -> np.ndarray:
    """Reduces the rows of ``data[source] * weights`` that share an ``index``."""
    count = engine.segment_count(index, num_segments, initial)
    kept = engine.entries(index, drop_negative)
    return engine.reduce(
        data,
        engine.wrap(source[kept], len(data)),
        engine.wrap(index[kept], count),
        count,
        reduction,
        weights=None if weights is None else weights[kept],
        initial=initial,
        include_initial=include_initial,
        empty_value=empty_value,
    )
