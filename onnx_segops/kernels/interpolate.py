import numpy as np

from onnx_segops.kernels.dispatch import kernel
from onnx_segops.kernels.engine import as_leading
from onnx_segops.kernels.limits import blocks
from onnx_segops.schemas.ops.interpolate import SIGNATURE, scaled_size, spatial_axes

_CUBIC_A = -0.75
_HALF = np.float32(0.5)


@kernel(SIGNATURE)
def interpolate(
    X: np.ndarray,
    scale: np.ndarray | None = None,
    size: np.ndarray | None = None,
    *,
    mode: str = "nearest",
    align_corners: int = 0,
    align_mode: int = 0,
    data_format: str | None = None,
) -> np.ndarray:
    """Resizes the spatial axes of ``X`` by ``scale`` or to ``size``."""
    axes = spatial_axes(X.ndim, data_format)
    scales = axis_scales(scale, len(axes))
    shape = list(X.shape)
    shape[axes.start : axes.stop] = (
        size.tolist()
        if size is not None
        else [int(scaled_size(X.shape[axis], np.float32(s))) for axis, s in zip(axes, scales, strict=True)]
    )
    if tuple(shape) == X.shape:
        return X.copy()

    y = np.ascontiguousarray(X, None if mode == "nearest" else np.float64)
    # Shrinking axes go first, so that no intermediate is larger than both X and the result.
    order = sorted(zip(axes, scales, strict=True), key=lambda a: shape[a[0]] / X.shape[a[0]])
    for axis, factor in order:
        n, m = X.shape[axis], shape[axis]
        dtype = X.dtype if axis == order[-1][0] else y.dtype
        x, y = y, np.empty((*y.shape[:axis], m, *y.shape[axis + 1 :]), dtype)
        for block in blocks(m, y.size // m):
            part = y[(*[slice(None)] * axis, block)]
            if mode == "area":
                part[...] = _means(x, axis, *_window_bounds(n, m, block))
                continue
            reads = taps(n, m, factor, mode, align_corners, align_mode, block)
            if mode == "nearest":
                part[...] = x.take(reads[0][0], axis)
            else:
                part[...] = sum(x.take(index, axis) * as_leading(w, x.ndim - axis) for index, w in reads)
    return y


def axis_scales(scale: np.ndarray | None, count: int) -> list[np.float32 | None]:
    return [None] * count if scale is None else list(np.broadcast_to(scale, count))


def taps(
    n: int,
    m: int,
    scale: np.float32 | None,
    mode: str,
    align_corners: int,
    align_mode: int,
    block: slice = slice(None),
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each tap of a mode other than area, the input that each of the m outputs reads, and its weight."""
    step, j = _step(n, m, scale, align_corners), np.arange(*block.indices(m)).astype(np.float32)
    if mode == "nearest":
        return [((step * j).astype(np.int64).clip(0, n - 1), np.ones(len(j)))]
    cubic = mode == "bicubic"
    centred = not align_corners and (cubic or not align_mode)
    positions = step * (j + _HALF) - _HALF if centred else step * j
    positions = positions if cubic else np.maximum(positions, 0)
    below = np.floor(positions)
    t = (positions - below).astype(np.float64)
    weights = {-1: _far(1 + t), 0: _near(t), 1: _near(1 - t), 2: _far(2 - t)} if cubic else {0: 1 - t, 1: t}
    return [((below.astype(np.int64) + tap).clip(0, n - 1), weight) for tap, weight in weights.items()]


def windows(n: int, m: int) -> list[tuple[int, int]]:
    """The start and end of the inputs that each output of mode area averages."""
    starts, ends = _window_bounds(n, m, slice(0, m))
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _window_bounds(n: int, m: int, block: slice) -> tuple[np.ndarray, np.ndarray]:
    first, rest = divmod(block.start * n, m)  # The whole product might not fit in 64 bits.
    edges = rest + np.arange(block.stop - block.start + 1) * n
    return first + edges[:-1] // m, first - (-edges[1:] // m)


def _step(n: int, m: int, scale: np.float32 | None, align_corners: int) -> np.float32:
    if m == 1:
        return np.float32(0)
    if align_corners:
        return np.float32(n - 1) / np.float32(m - 1)
    return np.float32(n) / np.float32(m) if scale is None else np.float32(1) / scale


def _near(distance: np.ndarray) -> np.ndarray:
    return ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance**2 + 1


def _far(distance: np.ndarray) -> np.ndarray:
    return _CUBIC_A * (((distance - 5) * distance + 8) * distance - 4)


def _means(x: np.ndarray, axis: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Windows overlap, so reduceat is given a copy in which they lie end to end."""
    widths = ends - starts
    firsts = np.cumsum(widths) - widths
    index = np.arange(widths.sum()) + np.repeat(starts - firsts, widths)
    return np.add.reduceat(x.take(index, axis), firsts, axis) / as_leading(widths, x.ndim - axis)
