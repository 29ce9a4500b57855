from dataclasses import replace

import numpy as np

from onnx_segops.schemas.clouds import POINTS, check_points
from onnx_segops.schemas.facts import Shape, fresh, require_all, require_shape
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, Segments, describe
from onnx_segops.schemas.signature import INT64, Attribute, Call, Input, Output, Signature, index_type


def sample_sizes(lengths: np.ndarray, ratio: float, counts: np.ndarray | None) -> np.ndarray:
    """How many points each segment gives."""
    if counts is None:
        counts = np.ceil(lengths.astype(np.float32) * np.float32(ratio))
    return np.minimum(counts.astype(np.int64), lengths)


def _shapes(call: Call) -> list[Shape | None]:
    points, counts = call.inputs["points"], call.inputs.get("counts")
    check_points(points)
    rows = points.dim(0)
    clouds = Segments(1, np.array([rows]) if isinstance(rows, int) else None)
    if "segments" in call.inputs:
        clouds = describe(call.inputs["segments"], call.attrs["encoding"], rows, "points")
    if counts is not None:
        require_shape("counts", counts, (clouds.count,), "one per segment")
        if counts.value is None:
            return [(fresh(),)]
        require_all("counts", counts.value, counts.value >= 0, "a length of at least 0")
    if clouds.lengths is None:
        return [(fresh(),)]
    sizes = sample_sizes(clouds.lengths, call.attrs["ratio"], None if counts is None else counts.value)
    return [(int(sizes.sum()),)]


SIGNATURE = Signature(
    "FarthestPoints",
    "Samples each segment: first its first point, and then each time the point that is farthest from those "
    "before it. A tie goes to the lower index, so once only duplicates are left, the first point repeats. "
    "Distances are those of Neighbors. A point with a NaN or an infinity is taken only as the first, and no "
    "distance is measured from it.",
    inputs=(
        POINTS,
        replace(SEGMENTS, doc="The N clouds, as `encoding` says. Without it, there is one.", optional=True),
        Input(
            "counts",
            index_type("counts"),
            "[N]: how many points to take from each segment, in place of `ratio`. A shorter one gives as "
            "many as it has.",
            rank=(1, 1),
            optional=True,
        ),
    ),
    outputs=(Output("index", INT64, "[S]: rows of `points`, by segment, in the order of their choice."),),
    attributes=(
        Attribute(
            "ratio",
            "float",
            0.5,
            "A segment gives ceil(ratio * length) points, multiplied in float32 as in torch_cluster.",
            minimum=0,
            maximum=1,
        ),
        ENCODING,
    ),
    rule=_shapes,
    since_version=2,
)
