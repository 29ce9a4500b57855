import onnx_ir as ir

from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    return call.op.Identity(call.inputs["X"])
