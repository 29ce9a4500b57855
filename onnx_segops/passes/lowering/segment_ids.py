import onnx_ir as ir

from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> ir.Value:
    return _rows.segment_ids(call.op, _rows.offsets(call))
