"""The gradient of each operator, in differentiable steps whose shapes never depend on data."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from onnx_segops.schemas import Signature
from onnx_segops.torch import reduction_gradient as reduction
from onnx_segops.torch.interpolate_gradient import interpolate_adjoint
from onnx_segops.torch.product_gradient import outer_sums
from onnx_segops.torch.reduction_gradient import as_leading, take, widen
from onnx_segops.torch.tensors import flattened, grouped

# A rule takes the call (its inputs and attributes, by name) and the results' gradients.
Gradients = Mapping[str, Tensor | None]

# The result that a rule reads, by position.
_RESULT_READ = {"MergeSelectedRows": 0, "PackSegments": 1, "ScatterSoftmax": 0, "SegmentSoftmax": 0}


def save(
    signature: Signature, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
) -> None:
    inputs = flattened(signature.inputs, inputs)
    values = {spec.name: value for spec, value in zip(signature.inputs_for(len(inputs)), inputs, strict=True)}
    results = [output] if isinstance(output, Tensor) else output
    if signature.name in _RESULT_READ:
        values["result"] = results[_RESULT_READ[signature.name]]
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    ctx.shapes = {name: tensor.shape for name, tensor in tensors.items()}
    # torch cannot split a traced graph whose backward half reads a data-dependent size off a gradient.
    ctx.result_shape = results[0].shape
    ctx.plain = {name: v for name, v in (values | (keyword_only_inputs or {})).items() if name not in tensors}
    # Data that the gradient does not read may be freed, or changed in place, after the call.
    reads_data = values.get("weights") is not None or ctx.plain.get("reduction") in ("max", "min", "prod")
    unread = () if reads_data else ("data", "table", "packed", "values", "X")
    ctx.names = [name for name in tensors if name not in unread]
    ctx.save_for_backward(*(tensors[name] for name in ctx.names))


def backward(signature: Signature, ctx: Any, *grads: Any) -> tuple[Any, ...]:
    wanted = flattened(signature.inputs, ctx.needs_input_grad)
    needs = {spec.name: need for spec, need in zip(signature.inputs_for(len(wanted)), wanted, strict=False)}
    values = {
        **dict.fromkeys(ctx.shapes),
        **ctx.plain,
        **dict(zip(ctx.names, ctx.saved_tensors, strict=True)),
    }
    found = RULES[signature.name](
        SimpleNamespace(**values, shapes=ctx.shapes, result_shape=ctx.result_shape, needs=needs), *grads
    )
    gradients = [found.get(name) if need else None for name, need in needs.items()]
    return tuple(grouped(signature.inputs, gradients))


def _offsets(call: Any, rows: Any) -> Tensor:
    segments = call.segments.long()
    if call.encoding == "lengths":
        return torch.cat([segments.new_zeros(1), segments.cumsum(0)])
    return segments if call.encoding == "offsets" else torch.cat([segments, segments.new_full((1,), rows)])


def _segment_of_rows(offsets: Tensor, rows: Any) -> Tensor:
    """N for the rows that are in no segment."""
    steps = torch.arange(rows, device=offsets.device)
    return (torch.searchsorted(offsets.contiguous(), steps, right=True) - 1) % offsets.shape[0]


def _wrapped(indices: Tensor, count: Any) -> Tensor:
    indices = indices.long()
    return torch.where(indices < 0, indices + count, indices)


def _pack_segments(call: Any, grad: Tensor, _mask: Any) -> Gradients:
    rows = call.shapes["data"][0]
    offsets = _offsets(call, rows)
    ids = _segment_of_rows(offsets, rows)
    step = torch.where(ids < offsets.shape[0] - 1, torch.arange(rows, device=grad.device) - offsets[ids], 0)
    # Truncated rows, and those in no segment, read a border of zeros.
    bordered = torch.nn.functional.pad(grad, [0, 0] * (grad.ndim - 2) + [0, 1, 0, 1])
    found = {"data": bordered[ids, step if call.max_length < 0 else step.clamp(max=call.max_length)]}
    if call.needs.get("pad_value"):
        found["pad_value"] = torch.where(as_leading(call.result, grad), 0, grad).sum()
    return found


def _unpack_segments(call: Any, grad: Tensor) -> Gradients:
    length = call.shapes["packed"][1]
    lengths = (call.segments if call.encoding == "lengths" else call.segments.diff()).long().clamp(max=length)
    step = torch.arange(length, device=grad.device)
    rows = torch.where(
        step < lengths[:, None], (lengths.cumsum(0) - lengths)[:, None] + step, call.result_shape[0]
    )
    return {"packed": take(grad, rows.flatten()).view(call.shapes["packed"])}


def _merge_selected_rows(call: Any, _rows: Any, grad: Tensor) -> Gradients:
    return {"values": grad.index_select(0, torch.searchsorted(call.result, call.rows.contiguous()))}


def _segment_reduce(call: Any, grad: Tensor, _arg: Any = None) -> Gradients:
    rows = call.shapes["data"][0]
    return reduction.gradients(call, grad, "data", _segment_of_rows(_offsets(call, rows), rows))


def _embedding_bag(call: Any, grad: Tensor) -> Gradients:
    vocabulary, count = call.shapes["table"][0], call.result_shape[0]
    rows = _wrapped(call.indices.flatten(), vocabulary)
    if call.segments is None:
        ids = torch.arange(count, device=grad.device)[:, None].expand(call.indices.shape).flatten()
    else:
        ids = _segment_of_rows(_offsets(call, rows.shape[0]), rows.shape[0])
    if call.padding_idx is not None:
        ids = torch.where(rows == call.padding_idx % vocabulary, count, ids)
    weights = None if call.weights is None else call.weights.flatten()
    return reduction.gradients(call, grad, "table", ids, rows, weights)


def _segment_of_entries(call: Any) -> Tensor:
    """N for the entries that a scatter drops."""
    index, count = call.index.long(), call.result_shape[0]
    return torch.where(index < 0, count, index) if call.drop_negative else _wrapped(index, count)


def _scatter_reduce(call: Any, grad: Tensor, _arg: Any = None) -> Gradients:
    return reduction.gradients(call, grad, "data", _segment_of_entries(call))


def _gather_scatter_reduce(call: Any, grad: Tensor) -> Gradients:
    ids, rows = _segment_of_entries(call), _wrapped(call.source, call.shapes["data"][0])
    return reduction.gradients(call, grad, "data", ids, rows, call.weights)


def _softmax(result: Tensor, grad: Tensor, ids: Tensor, count: Any) -> Gradients:
    weighted = widen(result) * grad
    sums = reduction.add_rows(weighted, ids, count).index_select(0, ids)
    return {"data": (weighted - result * sums).to(grad.dtype)}


def _segment_softmax(call: Any, grad: Tensor) -> Gradients:
    offsets = _offsets(call, call.result_shape[0])
    return _softmax(call.result, grad, _segment_of_rows(offsets, call.result_shape[0]), offsets.shape[0])


def _segment_mat_mul(call: Any, grad: Tensor) -> Gradients:
    found, offsets, ops = {}, _offsets(call, call.result_shape[0]), torch.ops.segops
    if call.needs["data"]:
        found["data"] = ops.segment_mat_mul.default(
            grad, offsets, call.weights, encoding="offsets", transposed_weights=1 - call.transposed_weights
        )
    if call.needs["weights"]:
        sums = outer_sums(call.data, grad, offsets)
        found["weights"] = sums.mT if call.transposed_weights else sums
    if call.needs.get("bias"):
        found["bias"] = ops.segment_reduce.default(grad, offsets, encoding="offsets")
    return found


def _scatter_softmax(call: Any, grad: Tensor) -> Gradients:
    index = _wrapped(call.index, 0 if call.num_segments is None or call.drop_negative else call.num_segments)
    # An index's first place in sorted order stands for it: memory never depends on its size.
    return _softmax(call.result, grad, torch.searchsorted(index.sort().values, index), call.result_shape[0])


def _interpolate(call: Any, grad: Tensor) -> Gradients:
    scale = call.scale
    if scale is not None:
        scale = torch.as_tensor(scale, dtype=torch.float32)
    attrs = (call.mode, call.align_corners, call.align_mode, call.data_format)
    return {"X": interpolate_adjoint(grad, scale, call.shapes["X"], *attrs)}


def _message_passing(*_: Any) -> Gradients:
    raise NotImplementedError(
        "ai.segops.MessagePassing has no gradient: train with gather_scatter_reduce and scatter_softmax, "
        "or detach its tensors"
    )


RULES: dict[str, Callable[..., Gradients]] = {
    "EmbeddingBag": _embedding_bag,
    "Fetch": lambda _, grad: {"X": grad},
    "GatherScatterReduce": _gather_scatter_reduce,
    "Interpolate": _interpolate,
    "MergeSelectedRows": _merge_selected_rows,
    "MessagePassing": _message_passing,
    "PackSegments": _pack_segments,
    "ScatterReduce": _scatter_reduce,
    "ScatterSoftmax": _scatter_softmax,
    "SegmentMatMul": _segment_mat_mul,
    "SegmentReduce": _segment_reduce,
    "SegmentSoftmax": _segment_softmax,
    "SplitByRef": lambda _, grads: {"X": torch.cat(grads)},
    "UnpackSegments": _unpack_segments,
}
