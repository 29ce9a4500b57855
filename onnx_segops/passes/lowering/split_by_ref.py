from collections.abc import Sequence

import onnx_ir as ir

from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call


def form(call: Call) -> Sequence[ir.Value]:
    op, x, parts = call.op, call.inputs["X"], call.attrs["num"]
    sections = op.Expand(op.Div(_rows.rows(op, x), parts), [parts]) if parts else list(call.attrs["sections"])
    return op.several("Split", call.num_outputs, x, sections)
