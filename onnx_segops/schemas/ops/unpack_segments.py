from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Shape, better_known, differ, format_shape, fresh
from onnx_segops.schemas.segments import COUNTING_ENCODING, SEGMENTS, describe, total
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import ANY

T = data_type(ANY)


def _shapes(call: Call) -> list[Shape | None]:
    packed, limit = call.inputs["packed"], call.attrs["max_length"]
    segments = describe(call.inputs["segments"], call.attrs["encoding"])
    found = f"packed has shape {format_shape(packed.shape or ())}"
    if differ(packed.dim(0), segments.count):
        raise InvalidInputError(f"{found}, expected {segments.count} on axis 0 (the number of segments)")
    if limit >= 0 and differ(packed.dim(1), limit):
        raise InvalidInputError(f"{found}, expected {limit} on axis 1 (max_length)")

    length, lengths = better_known(packed.dim(1), None if limit < 0 else limit), segments.lengths
    if lengths is None:
        return [packed.with_leading(fresh(), replacing=2)]
    if limit >= 0:
        lengths = lengths.clip(max=limit)
    elif isinstance(length, int) and (lengths > length).any():
        first = int((lengths > length).argmax())
        raise InvalidInputError(
            f"segments[{first}] has length {lengths[first]}, expected at most {length} (axis 1 of packed)"
        )
    return [packed.with_leading(total(lengths), replacing=2)]


SIGNATURE = Signature(
    "UnpackSegments",
    "Drops the padding of a dense batch: concatenates the first `lengths[i]` rows of each `packed[i]`.",
    inputs=(SEGMENTS, Input("packed", T, "[N, L, ...].", rank=(2, None))),
    outputs=(Output("data", T, "[T, ...]."),),
    attributes=(
        Attribute(
            "max_length",
            "int",
            -1,
            "If set, it must equal L, and lengths are clipped to it. With -1, a length above L is an error.",
            minimum=-1,
        ),
        COUNTING_ENCODING,
    ),
    rule=_shapes,
)
