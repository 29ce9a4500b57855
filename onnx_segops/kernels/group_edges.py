import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.group_edges import SIGNATURE


@kernel(SIGNATURE)
def group_edges(
    index: np.ndarray,
    num_segments: np.ndarray | None = None,
    source: np.ndarray | None = None,
    num_sources: np.ndarray | None = None,
    *,
    wrap_negative: int = 0,
    drop_negative: int = 0,
    remove_loops: int = 0,
    add_loops: int = 0,
    wrap_sources: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The offsets, the order and the sources of the edges, sorted by ``index``."""
    if source is None or num_sources is None:
        source, num_sources = np.empty((0, len(index)), np.int64), np.empty(0, np.int64)
    if remove_loops:
        index, source = index[index != source], source[index != source]
    count = engine.segment_count(index, num_segments, None)
    index = np.maximum(index, -1) if drop_negative else engine.wrap(index, count)
    source = np.where(source < 0, source + num_sources[..., None], source)
    if add_loops:
        index = np.concatenate([index, np.arange(count)])
        source = np.concatenate([source, np.broadcast_to(np.arange(count), (*source.shape[:-1], count))], -1)
    order = np.argsort(index, kind="stable")
    offsets = np.cumsum(np.bincount(index + 1, minlength=count + 1))
    return offsets, order.astype(np.int32), np.take(source, order, -1).astype(np.int32)
