import numpy as np

from onnx_segops.kernels.clouds import boundaries, by_axis, squared_distances
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.farthest_points import SIGNATURE, sample_sizes


@kernel(SIGNATURE)
def farthest_points(
    points: np.ndarray,
    segments: np.ndarray | None = None,
    counts: np.ndarray | None = None,
    *,
    ratio: float = 0.5,
    encoding: str = "lengths",
) -> np.ndarray:
    """The rows of a sample of each segment, each the farthest from those before it."""
    bounds = boundaries(segments, encoding, len(points))
    sizes = sample_sizes(np.diff(bounds), ratio, counts)
    index, places = np.repeat(bounds[:-1], sizes), np.cumsum(sizes) - sizes
    for segment in np.flatnonzero(sizes > 1) if points.size else ():
        cloud = by_axis(points[bounds[segment] : bounds[segment + 1]])
        nearest = np.where(np.isfinite(cloud).all(0), np.inf, 0).astype(cloud.dtype)
        chosen = 0
        for place in range(places[segment] + 1, places[segment] + sizes[segment]):
            np.fmin(nearest, squared_distances(cloud[:, chosen, None], cloud)[0], out=nearest)
            chosen = int(nearest.argmax())
            if nearest[chosen] == 0:
                break
            index[place] += chosen
    return index
