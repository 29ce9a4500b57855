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
) -> np.ndarray:
    """Reduces each run of consecutive rows to one row."""
    return engine.reduce(data, *engine.runs(segments, encoding, data), reduction, empty_value=empty_value)
