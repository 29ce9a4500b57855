from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Dim, Shape, fresh
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, describe
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, TypeVariable, data_type
from onnx_segops.schemas.types import ANY

T = data_type(ANY)


def _shapes(call: Call) -> list[Shape | None]:
    data, limit = call.inputs["data"], call.attrs["max_length"]
    segments = describe(call.inputs["segments"], call.attrs["encoding"], data.dim(0))
    length: Dim = fresh() if limit < 0 else limit
    if segments.lengths is not None:
        longest = int(segments.lengths.max(initial=0))
        if limit < 0:
            length = longest
        elif longest > limit and call.attrs["on_overflow"] == "error":
            first = int((segments.lengths > limit).argmax())
            raise InvalidInputError(
                f"segments[{first}] has length {segments.lengths[first]}, "
                f"expected at most {limit} (max_length)"
            )
    return [data.with_leading(segments.count, length), (segments.count, length)]


SIGNATURE = Signature(
    "PackSegments",
    "Pads ragged rows into a dense batch: segment i fills the start of `packed[i]`.",
    inputs=(
        SEGMENTS,
        Input("data", T, "[T, ...]: the rows of all segments.", rank=(1, None)),
        Input("pad_value", T, "0-D: the padding. It wins over `pad_minf`.", rank=(0, 0), optional=True),
    ),
    outputs=(
        Output("packed", T, "[N, L, ...]."),
        Output(
            "presence_mask",
            TypeVariable("Tbool", (TensorProto.BOOL,)),
            "[N, L]: true where `packed` holds a row of `data`.",
            optional=True,
        ),
    ),
    attributes=(
        Attribute(
            "max_length",
            "int",
            -1,
            "L, which is then static. With -1, L is the longest segment; 0 is a real limit.",
            minimum=-1,
        ),
        Attribute("pad_minf", "flag", 0, "With 1, floats are padded with -inf. Padding is otherwise 0."),
        Attribute(
            "on_overflow",
            "string",
            "truncate",
            "A segment longer than `max_length` keeps its first L rows, or is refused.",
            choices=("truncate", "error"),
        ),
        ENCODING,
    ),
    rule=_shapes,
)
