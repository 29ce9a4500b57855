from collections.abc import Sequence

import numpy as np

from onnx_segops.kernels import engine, rowwise
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.embedding_bags import SIGNATURE, Lookup, lookups
from onnx_segops.schemas.segments import offsets_of


@kernel(SIGNATURE)
def embedding_bags(
    indices: np.ndarray | None,
    segments: np.ndarray | None,
    weights: np.ndarray | None,
    empty_values: np.ndarray | None,
    *tensors: np.ndarray,
    reduction: str = "sum",
    encoding: str = "lengths",
    wrap_negative: int = 0,
    reductions: Sequence[int] | None = None,
    encodings: Sequence[int] | None = None,
    wraps: Sequence[int] | None = None,
    bits: Sequence[int] | None = None,
    padding_rows: Sequence[int] | None = None,
    segmented: Sequence[int] | None = None,
    weighted: Sequence[int] | None = None,
    sections: Sequence[int] | None = None,
) -> tuple[np.ndarray, ...]:
    """The bags of several tables, side by side: one result per section."""
    tables = lookups([indices, segments, weights, empty_values, *tensors], attrs=locals())
    joined = None if indices is None else _offsets(tables[0])
    parts: list[list[np.ndarray]] = [[] for _ in range(tables[-1].output + 1)]
    for k, lookup in enumerate(tables):
        if joined is None:
            offsets = _offsets(lookup)
        else:
            count = (len(joined) - 1) // len(tables)
            offsets = joined[k * count : (k + 1) * count + 1]
        parts[lookup.output].append(_bags(lookup, offsets, None if empty_values is None else empty_values[k]))
    dtype = next((given.dtype for given in (weights, empty_values) if given is not None), np.float32)
    return tuple(np.hstack(section).astype(dtype, copy=False) for section in parts)


def _offsets(lookup: Lookup[np.ndarray]) -> np.ndarray:
    if lookup.segments is None:
        return np.arange(len(lookup.indices) + 1) * lookup.indices.shape[1]
    return offsets_of(lookup.segments, lookup.encoding, len(lookup.indices))


def _bags(lookup: Lookup[np.ndarray], offsets: np.ndarray, empty_value: np.ndarray | None) -> np.ndarray:
    entries, ids, count = engine.runs(offsets, "offsets", lookup.indices)
    rows = engine.wrap(lookup.indices.ravel()[entries], len(lookup.table))
    kept = rows != lookup.padding_row
    used, rows = np.unique(rows[kept], return_inverse=True)
    stored = lookup.table[used]
    table = rowwise.dequantize(stored, lookup.bits) if lookup.bits else stored.astype(np.float32, copy=False)
    weights = None if lookup.weights is None else lookup.weights.ravel()[entries[kept]].astype(np.float32)
    empty_value = None if empty_value is None else empty_value.astype(np.float32)
    return engine.reduce(
        table, rows, ids[kept], count, lookup.reduction, weights=weights, empty_value=empty_value
    )
