import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    index = call.index("index")
    return _reduce.reduce(call, call.wide("data"), index, _reduce.segment_count(call, index), "data")
