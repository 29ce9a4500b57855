import math

import onnx_ir as ir

from onnx_segops.errors import InvalidModelError
from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.schemas.types import FLOAT, UNKNOWN


def form(call: Call) -> list[ir.Value]:
    op, data, limit = call.op, call.inputs["data"], call.attrs["max_length"]
    total = _rows.rows(op, data)
    bounds = _rows.offsets(call, total)
    lengths = _rows.lengths(op, bounds)
    steps = _rows.arange(op, _rows.largest(op, lengths, 0) if limit < 0 else op.constant([limit]))
    mask = op.Less(steps, op.Unsqueeze(lengths, [1]))
    positions = op.Where(mask, op.Add(op.Unsqueeze(_rows.starts(op, bounds), [1]), steps), total)
    return [op.Gather(_rows.with_spare_row(op, data, _padding(call)), positions), mask]


def _padding(call: Call) -> ir.Value:
    if "pad_value" in call.inputs:
        return call.inputs["pad_value"]
    element_type = call.facts["data"].element_type
    if call.attrs["pad_minf"] and element_type == UNKNOWN:
        raise InvalidModelError(
            "pad_minf depends on the type of data, which is not known: declare it in value_info"
        )
    return call.number(-math.inf if call.attrs["pad_minf"] and element_type in FLOAT else 0, "data")
