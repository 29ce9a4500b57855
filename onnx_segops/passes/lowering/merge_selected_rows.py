import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> list[ir.Value]:
    op = call.op
    distinct, _, ids = op.several("Unique", 3, call.index("rows"), sorted=1)
    sums = _reduce.reduce(call, call.wide("values"), ids, op.Shape(distinct), "values")
    return [op.CastLike(distinct, call.inputs["rows"]), sums]
