from onnx_segops.schemas.facts import Shape, fresh
from onnx_segops.schemas.segments import COUNTING_ENCODING, SEGMENTS, describe, total
from onnx_segops.schemas.signature import INT64, Call, Output, Signature


def _shapes(call: Call) -> list[Shape | None]:
    lengths = describe(call.inputs["segments"], call.attrs["encoding"]).lengths
    return [(fresh() if lengths is None else total(lengths),)]


SIGNATURE = Signature(
    "SegmentIds",
    "The segment of each row: every i, repeated `lengths[i]` times.",
    inputs=(SEGMENTS,),
    outputs=(Output("ids", INT64, "[T], ascending."),),
    attributes=(COUNTING_ENCODING,),
    rule=_shapes,
)
