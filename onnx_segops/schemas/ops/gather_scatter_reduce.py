from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas import reductions
from onnx_segops.schemas.facts import Dim, Fact, Shape, better_known, differ, format_shape, require_shape
from onnx_segops.schemas.signature import Call, Input, Output, Signature, data_type, index_type
from onnx_segops.schemas.types import NUMBER

T = data_type(NUMBER)


def _shapes(call: Call) -> list[Shape | None]:
    data, source, index = call.inputs["data"], call.inputs["source"], call.inputs["index"]
    reductions.check_integer_data(call)
    require_shape("index", index, source.shape, "the shape of source")
    if "weights" in call.inputs:
        _check_weights(call.inputs["weights"], data, better_known(source.dim(0), index.dim(0)))
    reductions.check_indices("source", source, data.dim(0), call.attrs["wrap_negative"])
    return [reductions.scatter_shape(call)]


def _check_weights(weights: Fact, data: Fact, entries: Dim) -> None:
    if weights.shape is None:
        return
    full = data.with_leading(entries) or (entries, *weights.shape[1:])
    pairs = zip(weights.shape[1:], full[1:], strict=False)
    if (
        len(weights.shape) > len(full)
        or differ(weights.shape[0], entries)
        or any(dim != 1 and differ(dim, wanted) for dim, wanted in pairs)
    ):
        raise InvalidInputError(
            f"weights has shape {format_shape(weights.shape)}, expected the leading axes of "
            f"{format_shape(full)}, or 1 on any but the first"
        )


SIGNATURE = Signature(
    "GatherScatterReduce",
    "One step of message passing: ScatterReduce of `data[source] * weights`, without building that tensor.",
    inputs=(
        Input("data", T, "[V, ...].", rank=(1, None)),
        Input("source", index_type("source"), "[T]: the row of `data` that each entry reads.", rank=(1, 1)),
        reductions.INDEX_INPUT,
        reductions.NUM_SEGMENTS,
        reductions.initial_input(T),
        Input(
            "weights",
            T,
            "[T] or [T, d1, ...], aligned from the left, each d either 1 or that of `data`: attention heads "
            "are [T, H, 1]. They apply under every reduction. Integers refuse them.",
            rank=(1, None),
            optional=True,
        ),
        reductions.empty_value_input(T),
    ),
    outputs=(Output("reduced", T, "[N, ...]."),),
    attributes=(
        reductions.REDUCTION,
        reductions.WRAP_NEGATIVE,
        reductions.INCLUDE_INITIAL,
        reductions.DROP_NEGATIVE,
    ),
    rule=_shapes,
)
