import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.kernels.limits import blocks
from onnx_segops.schemas.ops.segment_mat_mul import SIGNATURE
from onnx_segops.schemas.segments import offsets_of


@kernel(SIGNATURE)
def segment_mat_mul(
    data: np.ndarray,
    segments: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    encoding: str = "lengths",
    transposed_weights: int = 0,
) -> np.ndarray:
    """Each run of consecutive rows times its own matrix, plus its own bias."""
    offsets = offsets_of(segments, encoding, len(data))
    weights = weights.transpose(0, 2, 1) if transposed_weights else weights
    product = np.zeros((len(data), weights.shape[2]), data.dtype)
    wide = np.float64 if data.dtype == np.float64 else np.float32
    for segment in np.flatnonzero(np.diff(offsets)):
        run, matrix = slice(*offsets[segment : segment + 2]), weights[segment].astype(wide, copy=False)
        shift = 0 if bias is None else bias[segment].astype(wide)
        for block in blocks(run.stop - run.start, sum(matrix.shape)):
            product[run][block] = data[run][block].astype(wide, copy=False) @ matrix + shift
    return product
