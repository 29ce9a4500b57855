"""The one reduction behind the reducing kernels, and the softmax built on it."""

import math

import numpy as np

from onnx_segops.kernels.limits import blocks
from onnx_segops.schemas import reductions
from onnx_segops.schemas.segments import offsets_of
from onnx_segops.schemas.types import is_float

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "prod": np.multiply,
}


def runs(segments: np.ndarray, encoding: str, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows of ``data`` that lie in a segment, the segment of each, and the number of segments."""
    offsets = offsets_of(segments, encoding, len(data))
    count = len(offsets) - 1
    return np.arange(offsets[0], offsets[-1]), np.repeat(np.arange(count), np.diff(offsets)), count


def wrap(indices: np.ndarray, count: int) -> np.ndarray:
    """Valid indices, the negative ones counted from the end."""
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + count, indices)


def entries(index: np.ndarray, drop_negative: int) -> np.ndarray:
    """The positions of a scatter's index that belong to a segment."""
    return np.flatnonzero(index >= 0) if drop_negative else np.arange(len(index))


def segment_count(index: np.ndarray, num_segments: np.ndarray | None, initial: np.ndarray | None) -> int:
    if initial is not None:
        return len(initial)
    if num_segments is not None and num_segments >= 0:
        return int(num_segments)
    return int(index.max(initial=-1)) + 1


def reduce(
    data: np.ndarray,
    rows: np.ndarray,
    ids: np.ndarray,
    count: int,
    reduction: str,
    *,
    weights: np.ndarray | None = None,
    initial: np.ndarray | None = None,
    include_initial: int = 1,
    empty_value: np.ndarray | None = None,
) -> np.ndarray:
    """Entry k puts ``data[rows[k]] * weights[k]`` into segment ``ids[k]``. Floats accumulate in float64."""
    shape = (count, *data.shape[1:])
    if initial is not None:
        output = initial.copy()
    else:
        fill = reductions.empty_value(reduction) if empty_value is None else empty_value
        output = np.full(shape, fill, data.dtype)
    if output.size == 0:
        return output
    # Only the segments that have entries get an accumulator: a request can ask for any number of others.
    filled, ids = np.unique(ids, return_inverse=True)
    combine = _UFUNCS[reduction]
    wide = np.dtype(np.float64) if is_float(data.dtype) else data.dtype
    result = output[filled].astype(wide)
    seen = np.full(len(filled), int(initial is not None and include_initial), np.int64)

    order = np.argsort(ids, kind="stable")
    for block in blocks(len(order), math.prod(shape[1:])):
        picked = order[block]
        values = data[rows[picked]].astype(wide)
        if weights is not None:
            values *= as_leading(weights[picked].astype(wide), data.ndim)
        present, starts, sizes = np.unique(ids[picked], return_index=True, return_counts=True)
        partial = combine.reduceat(values, starts, axis=0, dtype=wide)
        continued = as_leading(seen[present] > 0, data.ndim)
        result[present] = np.where(continued, combine(result[present], partial), partial)
        seen[present] += sizes
    if reduction == "mean":
        result /= as_leading(np.maximum(seen, 1), data.ndim)
    output[filled] = result
    return output


def first_rows(data: np.ndarray, rows: np.ndarray, ids: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """For each element of ``extremes``, the first row of its segment that holds it, or else T."""
    found = np.full(extremes.shape, len(data), np.int64)
    for block in blocks(len(rows), math.prod(data.shape[1:])):
        values = data[rows[block]]
        holds = (values == extremes[ids[block]]) | (values != values)
        np.minimum.at(found, ids[block], np.where(holds, as_leading(rows[block], data.ndim), len(data)))
    return found


def softmax(data: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Row ``rows[k]`` is in segment ``ids[k]``; other rows give 0."""
    result, width = np.zeros(data.shape, data.dtype), math.prod(data.shape[1:])
    filled, ids = np.unique(ids, return_inverse=True)
    peaks = reduce(data, rows, ids, len(filled), "max").astype(np.float64)

    def exponentials(block: slice) -> np.ndarray:
        return np.exp(data[rows[block]].astype(np.float64) - peaks[ids[block]])

    sums = np.zeros_like(peaks)
    for block in blocks(len(rows), width):
        np.add.at(sums, ids[block], exponentials(block))
    for block in blocks(len(rows), width):
        result[rows[block]] = exponentials(block) / sums[ids[block]]
    return result


def as_leading(array: np.ndarray, rank: int) -> np.ndarray:
    """Broadcasts from the left."""
    return array.reshape(array.shape + (1,) * (rank - array.ndim))
