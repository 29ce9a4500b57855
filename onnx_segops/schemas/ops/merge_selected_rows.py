import numpy as np

from onnx_segops.schemas.facts import Dim, Shape, fresh, require_shape
from onnx_segops.schemas.reductions import check_indices
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, data_type, index_type
from onnx_segops.schemas.types import NUMBER

T = data_type(NUMBER)
ROWS = index_type("rows")


def _shapes(call: Call) -> list[Shape | None]:
    rows, values = call.inputs["rows"], call.inputs["values"]
    require_shape("rows", rows, (values.dim(0),), "one per row of values")
    if call.attrs["height"] >= 0:
        check_indices("rows", rows, call.attrs["height"], wrap_negative=False)
    distinct: Dim = fresh() if rows.value is None else len(np.unique(rows.value))
    return [(distinct,), values.with_leading(distinct)]


SIGNATURE = Signature(
    "MergeSelectedRows",
    "Sums the values of equal rows, as for a sparse gradient. The merged rows ascend, and rows that sum to "
    "zero stay. Time and memory depend on T, never on the row numbers or `height`.",
    inputs=(
        Input("rows", ROWS, "[T]: row numbers, in any order.", rank=(1, 1)),
        Input("values", T, "[T, ...].", rank=(1, None)),
    ),
    outputs=(
        Output("merged_rows", ROWS, "[U]: the distinct rows, ascending."),
        Output("merged_values", T, "[U, ...]: their sums."),
    ),
    attributes=(
        Attribute(
            "height", "int", -1, "If set, rows must lie in [0, height). With -1, any is a row.", minimum=-1
        ),
    ),
    rule=_shapes,
)
