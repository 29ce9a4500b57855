from onnx_segops.schemas.facts import Shape
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, describe
from onnx_segops.schemas.signature import Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import FLOAT

T = data_type(FLOAT)


def _shapes(call: Call) -> list[Shape | None]:
    data = call.inputs["data"]
    describe(call.inputs["segments"], call.attrs["encoding"], data.dim(0))
    return [data.shape]


SIGNATURE = Signature(
    "SegmentSoftmax",
    "A stable softmax over each run of consecutive rows, column by column. Rows in no segment give 0. A "
    "segment's column that is all -inf, or holds NaN or +inf, gives NaN; otherwise -inf gives 0.",
    inputs=(Input("data", T, "[T, ...].", rank=(1, None)), SEGMENTS),
    outputs=(Output("softmax", T, "[T, ...]."),),
    attributes=(ENCODING,),
    rule=_shapes,
)
