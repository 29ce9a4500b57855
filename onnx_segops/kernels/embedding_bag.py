import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.embedding_bag import SIGNATURE


@kernel(SIGNATURE)
def embedding_bag(
    table: np.ndarray,
    indices: np.ndarray,
    segments: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    empty_value: np.ndarray | None = None,
    *,
    reduction: str = "sum",
    encoding: str = "lengths",
    wrap_negative: int = 0,
    padding_idx: int | None = None,
) -> np.ndarray:
    """Reduces ``table[indices] * weights`` per bag."""
    rows = engine.wrap(indices.ravel(), len(table))
    if segments is None:
        entries = np.arange(len(rows))
        ids, count = entries // max(1, indices.shape[1]), len(indices)
    else:
        entries, ids, count = engine.runs(segments, encoding, rows)
    if padding_idx is not None:
        kept = rows[entries] != padding_idx % len(table)
        entries, ids = entries[kept], ids[kept]
    weights = None if weights is None else weights.ravel()[entries]
    return engine.reduce(
        table, rows[entries], ids, count, reduction, weights=weights, empty_value=empty_value
    )
