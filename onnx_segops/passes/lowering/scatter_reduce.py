import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> list[ir.Value]:
    return _reduce.scatter(call, call.wide("data"))
