import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.kernels.limits import blocks
from onnx_segops.schemas.ops.pack_segments import SIGNATURE
from onnx_segops.schemas.segments import offsets_of
from onnx_segops.schemas.types import is_float


@kernel(SIGNATURE)
def pack_segments(
    segments: np.ndarray,
    data: np.ndarray,
    pad_value: np.ndarray | None = None,
    *,
    max_length: int = -1,
    pad_minf: int = 0,
    on_overflow: str = "truncate",
    encoding: str = "lengths",
) -> tuple[np.ndarray, np.ndarray]:
    """Pads the segments of ``data`` into [N, L, ...]. Returns that and the [N, L] presence mask."""
    offsets = offsets_of(segments, encoding, len(data))
    lengths = np.diff(offsets)
    length = int(lengths.max(initial=0)) if max_length < 0 else max_length
    padding = pad_value if pad_value is not None else -np.inf if pad_minf and is_float(data.dtype) else 0

    packed = np.full((len(lengths), length, *data.shape[1:]), padding, data.dtype)
    kept = lengths.clip(max=length)
    mask = np.zeros((len(lengths), length), bool)
    for block in blocks(length, len(lengths)):
        mask[:, block] = np.arange(block.start, block.stop) < kept[:, None]
    if packed.size:  # Rows of no width may be too many to list.
        segment = np.repeat(np.arange(len(kept)), kept)
        step = np.arange(len(segment)) - (np.cumsum(kept) - kept)[segment]
        packed[segment, step] = data[offsets[segment] + step]
    return packed, mask
