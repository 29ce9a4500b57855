from onnx_segops.schemas import reductions
from onnx_segops.schemas.facts import Shape, better_known, require_shape
from onnx_segops.schemas.signature import Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import FLOAT

T = data_type(FLOAT)


def _shapes(call: Call) -> list[Shape | None]:
    data, index = call.inputs["data"], call.inputs["index"]
    require_shape("index", index, (data.dim(0),), "one per row of data")
    reductions.stated_segment_count(call)
    return [data.with_leading(better_known(data.dim(0), index.dim(0)))]


SIGNATURE = Signature(
    "ScatterSoftmax",
    "A stable softmax over the rows that share an index, column by column. Non-finite values behave as in "
    "SegmentSoftmax, and rows in no segment give 0. Time and memory depend on T, never on the size of the "
    "indices.",
    inputs=(Input("data", T, "[T, ...].", rank=(1, None)), reductions.INDEX_INPUT, reductions.NUM_SEGMENTS),
    outputs=(Output("softmax", T, "[T, ...]."),),
    attributes=(reductions.WRAP_NEGATIVE, reductions.DROP_NEGATIVE),
    rule=_shapes,
)
