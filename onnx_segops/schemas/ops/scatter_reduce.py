from onnx_segops.schemas import reductions
from onnx_segops.schemas.facts import Shape, require_shape
from onnx_segops.schemas.signature import Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import NUMBER

T = data_type(NUMBER)


def _shapes(call: Call) -> list[Shape | None]:
    reductions.check_integer_data(call)
    reductions.check_arg(call)
    require_shape("index", call.inputs["index"], (call.inputs["data"].dim(0),), "one per row of data")
    return [reductions.scatter_shape(call)] * 2


SIGNATURE = Signature(
    "ScatterReduce",
    "Reduces rows by an unsorted index. N comes from `initial`, else from `num_segments`, else it is "
    "max(index) + 1. If both inputs are given they must agree.",
    inputs=(
        Input("data", T, "[T, ...].", rank=(1, None)),
        reductions.INDEX_INPUT,
        reductions.NUM_SEGMENTS,
        reductions.initial_input(T),
        reductions.empty_value_input(T),
    ),
    outputs=(Output("reduced", T, "[N, ...]."), reductions.ARG),
    attributes=(
        reductions.REDUCTION,
        reductions.WRAP_NEGATIVE,
        reductions.INCLUDE_INITIAL,
        reductions.DROP_NEGATIVE,
    ),
    rule=_shapes,
)
