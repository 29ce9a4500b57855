from onnx_segops.schemas.facts import Shape, require_shape
from onnx_segops.schemas.signature import INT64, Attribute, Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import NUMBER

T = data_type(NUMBER)


def _shapes(call: Call) -> list[Shape | None]:
    sequences, values = call.inputs["sorted"].shape, call.inputs["values"]
    if sequences is not None and len(sequences) > 1:
        require_shape("values", values, (*sequences[:-1], None), "a row for each row of sorted")
    return [values.shape]


SIGNATURE = Signature(
    "SearchSorted",
    "Where each value would go in an ascending sequence, as in `torch.searchsorted`. NaN sorts last, as in "
    "numpy. A sequence that does not ascend gives some position in [0, N], the same on every backend.",
    inputs=(
        Input("sorted", T, "[..., N], ascending along the last axis.", rank=(1, None)),
        Input("values", T, "[..., M], or any shape if `sorted` is 1-D."),
    ),
    outputs=(Output("positions", INT64, "In [0, N], with the shape of `values`."),),
    attributes=(Attribute("right", "flag", 0, "A value goes after its equals, instead of before them."),),
    rule=_shapes,
    since_version=2,
)
