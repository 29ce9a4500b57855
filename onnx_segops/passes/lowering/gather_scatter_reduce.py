import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op = call.op
    data = op.Gather(call.wide("data"), call.inputs["source"])
    if "weights" in call.inputs:
        data = op.Mul(data, _rows.from_the_left(op, call.wide("weights"), data))
    return _reduce.scatter(call, data)[0]
