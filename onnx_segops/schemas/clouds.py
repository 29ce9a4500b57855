"""The ``points`` input, which holds one cloud, or one for each segment."""

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Fact, format_shape
from onnx_segops.schemas.signature import Input, data_type
from onnx_segops.schemas.types import FLOAT

T = data_type(FLOAT)
POINTS = Input("points", T, "[P, D], with P below 2^32.", rank=(2, 2))

MOST_POINTS = 2**32 - 1


def check_points(points: Fact) -> None:
    if points.shape is not None and isinstance(rows := points.dim(0), int) and rows > MOST_POINTS:
        raise InvalidInputError(
            f"points has shape {format_shape(points.shape)}, expected at most {MOST_POINTS} rows"
        )
