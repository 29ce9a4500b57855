"""TensorFlow's operations in ours, and in standard ones that mean the same in every opset from 11 on."""

import re

import ml_dtypes
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.rewrite.rules._writing import DROPPING
from onnx_segops.schemas.types import DTYPES, FLOAT, INT64_MAX, NUMBER, type_name
from onnx_segops.tensorflow.translation import Operation, Translation


def _number_type(call: Operation, value: ir.Value) -> int:
    own = call.type_of(value)
    call.require(own in NUMBER, f"its data is {type_name(own)}, expected a float, int32 or int64")
    return own


def _int64(call: Operation, value: ir.Value) -> ir.Value:
    return value if call.type_of(value) == TensorProto.INT64 else call.op.Cast(value, to=TensorProto.INT64)


def _merged(call: Operation, value: ir.Value, axes: int) -> ir.Value:
    """The tensor with one axis in place of its first few."""
    op = call.op
    if axes == 1:
        return value
    return op.Reshape(value, op.Concat([-1], op.Slice(op.Shape(value), [axes], [INT64_MAX]), axis=0))


def _ones(call: Operation, like: ir.Value, element_type: int = TensorProto.INT64) -> ir.Value:
    return call.op.Expand(call.op.constant(1, element_type), call.op.Shape(like))


def _segments(call: Operation) -> ir.Value:
    """The sorted, unsorted and sparse reductions. The last two inputs are the ids and perhaps their count."""
    op, data, is_sparse = call.op, call.inputs[0], call.kind.startswith("Sparse")
    ids, *given = call.inputs[1 + is_sparse :]
    own, count = _number_type(call, data), _int64(call, given[0]) if given else None
    reduction = re.sub(r"^.*?Segment|WithNumSegments", "", call.kind).lower()
    is_unsorted = call.kind.startswith("Unsorted")
    # tf.gather refuses a negative id, so a softmax has none to drop, and can be fused.
    drops = DROPPING if is_unsorted and not call.is_only_gathered_by(ids) else {}
    if is_unsorted:
        axes = len(call.shape_of(ids))
        data, ids = _merged(call, data, axes), _merged(call, ids, axes)

    def reduced(reduction: str, empty: ir.Value | None = None) -> ir.Value:
        if is_sparse:
            return op.GatherScatterReduce(data, call.inputs[1], ids, count, reduction=reduction)
        return op.ScatterReduce(data, ids, count, None, empty, reduction=reduction, **drops)

    if reduction in ("max", "min") and is_unsorted:
        # These start from the last finite number, where the sorted ones give 0 for an empty segment.
        limits = (ml_dtypes.finfo if own in FLOAT else ml_dtypes.iinfo)(DTYPES[own])
        start = op.constant(limits.min if reduction == "max" else limits.max, own)
        extreme = reduced(reduction, start)
        return op.call(reduction.title(), extreme, start) if own in FLOAT else extreme
    if reduction == "sqrtn" or (reduction == "mean" and own not in FLOAT):
        counts = op.Cast(op.ScatterReduce(_ones(call, ids), ids, count, None, op.constant(1)), to=own)
        counts = op.Reshape(counts, [-1] + [1] * (len(call.shape_of(data)) - 1))
        return op.Div(reduced("sum"), op.Sqrt(counts) if reduction == "sqrtn" else counts)
    return reduced(reduction)


def _bincount(call: Operation) -> ir.Value:
    """Ids past the size go to one more bin. A DenseBincount of a matrix counts each row by itself."""
    op, (ids, size, weights) = call.op, call.inputs
    own, is_binary = _number_type(call, weights), call.attribute("binary_output")
    is_matrix = call.kind == "DenseBincount" and len(call.shape_of(ids)) == 2
    ids, size = _int64(call, ids), _int64(call, size)
    index, bins = op.Where(op.Less(ids, size), ids, size), op.Add(size, 1)
    count = bins
    if is_matrix:
        count = op.Mul(op.Gather(op.Shape(ids), 0), bins)
        index = op.Where(op.Less(ids, 0), ids, op.Add(index, op.Reshape(op.Range(0, count, bins), [-1, 1])))
    index = op.Reshape(index, [-1])
    is_weighted = 0 not in call.shape_of(weights) and not is_binary
    data = op.Reshape(weights, [-1]) if is_weighted else _ones(call, index, own)
    totals = op.ScatterReduce(data, index, count, reduction="max" if is_binary else "sum")
    if is_matrix:
        totals = op.Reshape(totals, op.Concat([-1], op.Reshape(bins, [1]), axis=0))
    return op.Slice(totals, [0], [-1], [int(is_matrix)])


def _scatter_nd(call: Operation) -> ir.Value:
    """The places that the indices pick become the rows of one axis."""
    op, start = call.op, None
    if call.kind == "ScatterNd":
        indices, updates, shape = *call.inputs[:2], _int64(call, call.inputs[2])
    else:
        (start, indices, updates), shape = call.inputs, op.Shape(call.inputs[0])
    _number_type(call, updates)
    *batch, depth = call.shape_of(indices)
    call.require(depth > 0, "the length of its indices' last axis is not known; give it in the signature")
    tuples, data = op.Reshape(_int64(call, indices), [-1, depth]), _merged(call, updates, len(batch))
    index, count = op.Gather(tuples, 0, axis=1), op.Gather(shape, 0)
    for axis in range(1, depth):
        step, size = op.Gather(tuples, axis, axis=1), op.Gather(shape, axis)
        # A step past its own axis would land in another row. As -1, it is refused.
        is_inside = op.And(op.Less(-1, step), op.Less(step, size))
        index, count = op.Where(is_inside, op.Add(op.Mul(index, size), step), -1), op.Mul(count, size)
    if start is None:
        result = op.ScatterReduce(data, index, count)
    else:
        reduction = {"TensorScatterMax": "max", "TensorScatterMin": "min"}.get(call.kind, "sum")
        data = op.Neg(data) if call.kind == "TensorScatterSub" else data
        result = op.ScatterReduce(data, index, None, _merged(call, start, depth), reduction=reduction)
    return result if depth == 1 else op.Reshape(result, shape)


def _sparse_product(call: Operation) -> ir.Value:
    op, (indices, values, shape, dense) = call.op, call.inputs
    own, flip = _number_type(call, values), int(call.attribute("adjoint_a", 0))
    dense = op.Transpose(dense, perm=[1, 0]) if call.attribute("adjoint_b") else dense
    rows, columns, count = (
        op.Gather(indices, flip, axis=1),
        op.Gather(indices, 1 - flip, axis=1),
        op.Gather(shape, flip),
    )
    if own in FLOAT:
        return op.GatherScatterReduce(dense, columns, rows, count, None, values)
    return op.ScatterReduce(op.Mul(op.Gather(dense, columns), op.Reshape(values, [-1, 1])), rows, count)


def _search(call: Operation) -> ir.Value:
    _number_type(call, call.inputs[0])
    found = call.op.SearchSorted(*call.inputs, right=1 if call.kind == "UpperBound" else None)
    return call.op.Cast(found, to=call.attribute("out_type", TensorProto.INT32))


def _fill_empty_rows(call: Operation) -> tuple[ir.Value, ...]:
    """Each empty row of a ragged tensor gets one value, and the later values move back by one."""
    op, (rows, values, count, default) = call.op, call.inputs
    lengths = op.ScatterReduce(_ones(call, rows), rows, count)
    is_empty = op.Equal(lengths, 0)
    added = op.Cast(is_empty, to=TensorProto.INT64)
    filled = op.SegmentIds(op.Add(lengths, added))
    places = op.Add(op.Range(0, op.Size(rows), 1), op.Gather(op.CumSum(added, 0), rows))
    return filled, op.ScatterElements(op.Expand(default, op.Shape(filled)), places, values), is_empty, places


_EXACT = ("Sum", "Prod", "Max", "Min")
TRANSLATIONS: dict[str, Translation] = {
    "SegmentMean": _segments,
    **{form.format(name): _segments for form in ("Segment{}", "UnsortedSegment{}") for name in _EXACT},
    **{
        f"SparseSegment{name}{count}": _segments
        for name in ("Sum", "Mean", "SqrtN")
        for count in ("", "WithNumSegments")
    },
    **dict.fromkeys(("Bincount", "DenseBincount"), _bincount),
    **dict.fromkeys(
        ("ScatterNd", *(f"TensorScatter{name}" for name in ("Add", "Sub", "Max", "Min"))), _scatter_nd
    ),
    "RaggedFillEmptyRows": _fill_empty_rows,
    "SparseTensorDenseMatMul": _sparse_product,
    **dict.fromkeys(("LowerBound", "UpperBound"), _search),
}
