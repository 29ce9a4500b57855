from onnx_segops.schemas.facts import Shape, better_known, require_shape
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, describe
from onnx_segops.schemas.signature import Attribute, Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import FLOAT

T = data_type(FLOAT)


def _shapes(call: Call) -> list[Shape | None]:
    data, weights, is_transposed = (
        call.inputs["data"],
        call.inputs["weights"],
        call.attrs["transposed_weights"],
    )
    columns = weights.dim(1 if is_transposed else 2)
    matrix = (columns, data.dim(1)) if is_transposed else (data.dim(1), columns)
    count = describe(call.inputs["segments"], call.attrs["encoding"], data.dim(0)).count
    expected = (count if isinstance(count, int) else weights.dim(0), *matrix)
    require_shape("weights", weights, expected, "a matrix per segment that fits the rows of data")
    if (bias := call.inputs.get("bias")) is not None:
        require_shape("bias", bias, (expected[0], columns), "a row of the product per segment")
        columns = better_known(columns, bias.dim(1))
    return [(data.dim(0), columns)]


SIGNATURE = Signature(
    "SegmentMatMul",
    "Multiplies each segment's rows by its own matrix, and adds its own bias. Rows in no segment give 0. The "
    "products are onnxruntime's, or on a GPU cuBLAS's, so their last bits may depend on the thread count.",
    inputs=(
        Input("data", T, "[T, K].", rank=(2, 2)),
        SEGMENTS,
        Input("weights", T, "[N, K, M]. Those of empty segments are not read.", rank=(3, 3)),
        Input("bias", T, "[N, M].", rank=(2, 2), optional=True),
    ),
    outputs=(Output("product", T, "[T, M]."),),
    attributes=(
        ENCODING,
        Attribute(
            "transposed_weights",
            "flag",
            0,
            "With 1, `weights` is [N, M, K], as linear layers keep theirs. On a CPU that is faster for "
            "segments of few rows and large matrices.",
        ),
    ),
    rule=_shapes,
    since_version=2,
)
