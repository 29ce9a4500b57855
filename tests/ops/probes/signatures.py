from onnx import TensorProto

from onnx_segops.schemas.facts import require_shape
from onnx_segops.schemas.signature import INT64, Attribute, Input, Output, Signature, data_type

T = data_type((TensorProto.FLOAT, TensorProto.DOUBLE))
TABLE = data_type((TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.UINT8), "T2")
PART = data_type((TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT32), "T2")

probe_scale = Signature(
    "ProbeScale",
    "X * factor, and from version 2 on, X * factor + shift.",
    inputs=(
        Input("X", T, "[N].", rank=(1, 1)),
        Input("first", INT64, "The first position.", rank=(0, 0), optional=True, host=True, since_version=2),
    ),
    outputs=(Output("Y", T, "[N]."), Output("position", INT64, "[N].", optional=True, since_version=2)),
    attributes=(
        Attribute("factor", "float", 0.1, "The factor.", minimum=0),
        Attribute("shift", "float", 0.0, "The shift.", since_version=2),
    ),
    rule=lambda call: [call.inputs["X"].shape] * 2,
)


def _sum_shapes(call):
    shape = call.inputs["start"].shape
    for k, table in enumerate(call.variadic("tables")):
        require_shape(f"tables[{k}]", table, shape, "the shape of start")
    return [shape]


probe_sum = Signature(
    "ProbeSum",
    "start + extra, plus or minus each table times its weight.",
    inputs=(
        Input("start", T, "[N].", rank=(1, 1)),
        Input("extra", T, "0-D.", rank=(0, 0), optional=True),
        Input("tables", TABLE, "[N].", rank=(1, 1), variadic=True, homogeneous=False),
    ),
    outputs=(Output("sum", T, "[N]."),),
    attributes=(
        Attribute("weights", "floats", None, "One per table.", maximum=100, required=True),
        Attribute("signs", "string", "", "A - at a table's position subtracts it."),
    ),
    rule=_sum_shapes,
    since_version=2,
)

probe_reverse = Signature(
    "ProbeReverse",
    "A copy of X, and the parts in reverse order.",
    inputs=(Input("X", T, "Any tensor."), Input("parts", PART, "Any tensors.", variadic=True)),
    outputs=(Output("Y", T, "X."), Output("reversed", PART, "The parts.", variadic=True)),
    attributes=(),
    rule=lambda call: [fact.shape for fact in (call.inputs["X"], *call.variadic("parts")[::-1])],
    since_version=2,
)
