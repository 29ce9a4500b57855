from onnx_segops.schemas.facts import Shape
from onnx_segops.schemas.reductions import ARG, REDUCTION, check_arg, check_integer_data, empty_value_input
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, describe
from onnx_segops.schemas.signature import Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import NUMBER

T = data_type(NUMBER)


def _shapes(call: Call) -> list[Shape | None]:
    check_integer_data(call)
    check_arg(call)
    data = call.inputs["data"]
    count = describe(call.inputs["segments"], call.attrs["encoding"], data.dim(0)).count
    return [data.with_leading(count)] * 2


SIGNATURE = Signature(
    "SegmentReduce",
    "Reduces each run of consecutive rows to one row.",
    inputs=(Input("data", T, "[T, ...].", rank=(1, None)), SEGMENTS, empty_value_input(T)),
    outputs=(Output("reduced", T, "[N, ...]."), ARG),
    attributes=(REDUCTION, ENCODING),
    rule=_shapes,
)
