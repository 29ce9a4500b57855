from dataclasses import replace

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Shape, format_shape, require_shape
from onnx_segops.schemas.reductions import REDUCTION, WRAP_NEGATIVE, check_indices, empty_value_input
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, describe
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, data_type, index_type
from onnx_segops.schemas.types import FLOAT

T = data_type(FLOAT)


def _shapes(call: Call) -> list[Shape | None]:
    table, indices, segments = call.inputs["table"], call.inputs["indices"], call.inputs.get("segments")
    rows, padding = table.dim(0), call.attrs["padding_idx"]
    if indices.shape is not None and len(indices.shape) != (2 if segments is None else 1):
        expected = "rank 2 without segments" if segments is None else "rank 1 with segments"
        raise InvalidInputError(f"indices has shape {format_shape(indices.shape)}, expected {expected}")
    if "weights" in call.inputs:
        require_shape("weights", call.inputs["weights"], indices.shape, "the shape of indices")
    if padding is not None and isinstance(rows, int) and not -rows <= padding < rows:
        raise InvalidInputError(f"attribute padding_idx is {padding}, expected an index in [{-rows}, {rows})")
    bags = indices.dim(0)
    if segments is not None:
        bags = describe(segments, call.attrs["encoding"], indices.dim(0), "indices").count
    check_indices("indices", indices, rows, call.attrs["wrap_negative"])
    return [table.with_leading(bags)]


SIGNATURE = Signature(
    "EmbeddingBag",
    "Reduces `table[indices] * weights` per bag, without building that tensor. A mean divides by the count "
    "of entries. Every index is checked, those in no bag too.",
    inputs=(
        Input("table", T, "[V, ...].", rank=(1, None)),
        Input("indices", index_type("indices"), "[T], or [N, L] with `segments` omitted.", rank=(1, 2)),
        replace(SEGMENTS, optional=True),
        Input("weights", T, "One per index, under every reduction.", rank=(1, 2), optional=True),
        empty_value_input(T),
    ),
    outputs=(Output("bags", T, "[N, ...]."),),
    attributes=(
        REDUCTION,
        ENCODING,
        WRAP_NEGATIVE,
        Attribute(
            "padding_idx",
            "int",
            None,
            "A row in [-V, V), negative from the end, whose entries are skipped and not counted. A bag of "
            "only padding is empty.",
        ),
    ),
    rule=_shapes,
)
