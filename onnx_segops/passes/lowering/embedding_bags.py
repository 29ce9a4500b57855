import functools

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.lowering import _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.passes.lowering.embedding_bag import reduce_bags
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.ops.embedding_bags import SCALE_TYPES, lookups
from onnx_segops.schemas.types import INT64_MAX


def form(call: Call) -> list[ir.Value]:
    op = call.op
    joined = [name if name in call.inputs else None for name in ("indices", "segments", "weights")]
    tables = lookups([*joined, None, *call.variadic("tensors")], call.attrs)
    if joined[0]:
        bounds = _rows.offsets(call, op.Shape(call.inputs["indices"]))
        count = op.Div(op.Sub(op.Shape(bounds), 1), len(tables))
    empties = call.wide_or_none("empty_values")
    parts: list[list[ir.Value]] = [[] for _ in range(call.num_outputs)]
    for k, lookup in enumerate(tables):
        names = {role: getattr(lookup, role) for role in ("table", "indices", "segments", "weights")}
        inputs = {role: call.inputs[name] for role, name in names.items() if name}
        facts = {role: call.facts[name] for role, name in names.items() if name}
        facts["table"] = facts["empty_value"] = Fact(TensorProto.FLOAT)
        padding = None if lookup.padding_row < 0 else lookup.padding_row
        attrs = {"reduction": lookup.reduction, "encoding": lookup.encoding, "padding_idx": padding}
        if joined[0]:
            inputs["segments"] = op.Slice(bounds, op.Mul(count, k), op.Add(op.Mul(count, k + 1), 1))
            facts["segments"], attrs["encoding"] = Fact(TensorProto.INT64), "offsets"
        if empties is not None:
            inputs["empty_value"] = op.Gather(empties, k)
        bags = reduce_bags(Call(op, inputs, facts, attrs, 1), functools.partial(_decoded, op, lookup.bits))
        parts[lookup.output].append(bags)
    results = [op.Concat(*section, axis=1) for section in parts]
    like = next((name for name in ("weights", "empty_values") if name in call.inputs), None)
    return [call.narrow(result, like) if like else result for result in results]


def _decoded(op: Builder, bits: int, rows: ir.Value) -> ir.Value:
    if not bits:
        return op.Cast(rows, to=TensorProto.FLOAT)
    stored, size = op.Cast(rows, to=TensorProto.INT64), SCALE_TYPES[bits].itemsize
    values = op.Slice(stored, [0], [-2 * size], [1])
    if bits == 4:
        pairs = op.Concat(
            *(op.Unsqueeze(half, [2]) for half in (op.Mod(values, 16), op.Div(values, 16))), axis=2
        )
        values = op.Reshape(pairs, op.Mul(op.Shape(values), [1, 2]), allowzero=1)
    scale = _float_of(op, op.Slice(stored, [-2 * size], [-size], [1]), SCALE_TYPES[bits])
    bias = _float_of(op, op.Slice(stored, [-size], [INT64_MAX], [1]), SCALE_TYPES[bits])
    return op.Add(op.Mul(op.Cast(values, to=TensorProto.FLOAT), scale), bias)


def _float_of(op: Builder, stored: ir.Value, dtype: np.dtype) -> ir.Value:
    """The float32 that each row's bytes spell. The opset has no operator that reinterprets bits."""
    info, places = np.finfo(dtype), range(dtype.itemsize)
    word = functools.reduce(op.Add, (op.Mul(op.Gather(stored, [k], axis=1), 256**k) for k in places))
    head, fraction = op.Div(word, 2**info.nmant), op.Mod(word, 2**info.nmant)
    exponent, last = op.Mod(head, 2**info.nexp), 2**info.nexp - 1
    # By the sign and the exponent, what the fraction's last bit is worth.
    units = np.append(2.0 ** (np.maximum(np.arange(last), 1) + info.minexp - 1 - info.nmant), np.inf)
    significand = op.Add(fraction, op.Mul(op.Min(exponent, 1), 2**info.nmant))
    value = op.Mul(op.Cast(significand, to=TensorProto.DOUBLE), op.Gather(np.append(units, -units), head))
    is_nan = op.And(op.Equal(exponent, last), op.Greater(fraction, 0))
    return op.Where(is_nan, np.float32(np.nan), op.Cast(value, to=TensorProto.FLOAT))
