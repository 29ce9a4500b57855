import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op, index = call.op, call.index("index")
    if call.attrs["wrap_negative"] and "num_segments" in call.inputs:
        index = _reduce.wrapped(op, index, call.inputs["num_segments"])
    # Numbering the indices afresh keeps the memory independent of their size.
    distinct, _, ids = op.several("Unique", 3, index)
    return call.narrow(_reduce.softmax(op, call.wide("data"), ids, op.Shape(distinct)), "data")
