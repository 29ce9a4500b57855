import onnx_ir as ir

from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    op, index, drops = call.op, call.index("index"), call.attrs["drop_negative"]
    if call.attrs["wrap_negative"] and "num_segments" in call.inputs and not drops:
        index = _reduce.wrapped(op, index, call.inputs["num_segments"])
    # Numbering the indices afresh keeps the memory independent of their size.
    distinct, _, ids = op.several("Unique", 3, index)
    result = _reduce.softmax(op, call.wide("data"), ids, op.Shape(distinct))
    if drops:
        result = op.Where(_rows.from_the_left(op, op.Less(index, 0), result), op.CastLike(0, result), result)
    return call.narrow(result, "data")
