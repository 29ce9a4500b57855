from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.clouds import POINTS, T, check_points
from onnx_segops.schemas.facts import Shape, fresh, require_shape
from onnx_segops.schemas.segments import ENCODING, describe
from onnx_segops.schemas.signature import INT64, Attribute, Call, Input, Output, Signature, index_type


def _shapes(call: Call) -> list[Shape | None]:
    points, queries = call.inputs["points"], call.inputs["queries"]
    if call.attrs["k"] is None and call.attrs["radius"] is None:
        raise InvalidInputError("has neither k nor radius, expected one or both")
    check_points(points)
    require_shape("queries", queries, (None, points.dim(1)), "the width of points")
    of_points, of_queries = call.inputs.get("point_segments"), call.inputs.get("query_segments")
    if (of_points is None) != (of_queries is None):
        raise InvalidInputError("has only one of point_segments and query_segments, expected both or neither")
    if of_points is not None and of_queries is not None:
        require_shape("query_segments", of_queries, of_points.shape, "the shape of point_segments")
        describe(of_points, call.attrs["encoding"], points.dim(0), "points", "point_segments")
        describe(of_queries, call.attrs["encoding"], queries.dim(0), "queries", "query_segments")
    return [(fresh(),)] * 2


SIGNATURE = Signature(
    "Neighbors",
    "For each query, the `k` nearest points of its own segment that are closer than `radius`, or as many as "
    "there are. Pairs are ordered by query, then distance, then point. Distances are Euclidean, and are "
    "compared as squares: summed axis by axis in float32, or in float64 for that type, so that every backend "
    "finds the same pairs. A pair whose square is NaN or infinite is left out. Where more than `k` points "
    "lie within the radius, torch_cluster keeps an arbitrary `k`, and this keeps the nearest.",
    inputs=(
        POINTS,
        Input("queries", T, "[Q, D].", rank=(2, 2)),
        Input(
            "point_segments",
            index_type("point_segments"),
            "The N clouds of `points`, as `encoding` says. Without it, there is one.",
            rank=(1, 1),
            optional=True,
        ),
        Input(
            "query_segments",
            index_type("query_segments"),
            "The queries of each cloud. Give both or neither.",
            rank=(1, 1),
            optional=True,
        ),
    ),
    outputs=(
        Output("query_index", INT64, "[E]: each pair's row of `queries`."),
        Output("point_index", INT64, "[E]: its row of `points`."),
    ),
    attributes=(
        Attribute("k", "int", None, "The most neighbours of a query. Give it, `radius` or both.", minimum=0),
        Attribute("radius", "float", None, "Only points strictly closer than this count.", minimum=0),
        Attribute("skip_self", "flag", 0, "Point i is no neighbour of query i: a graph without loops."),
        ENCODING,
    ),
    rule=_shapes,
    since_version=2,
)
