"""Computes with jagged nested tensors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.jagged import OPERATORS, Jagged, Longest, handles, refuse
from onnx_segops.torch.reduction_gradient import as_leading

# Beside those that torch tags as pointwise.
_ELEMENTWISE = """
    alpha_dropout bfloat16 bool clone contiguous cpu cuda detach double dropout elu float full_like gelu half
    hardsigmoid hardswish hardtanh int leaky_relu log_sigmoid long masked_fill masked_fill_ mish ones_like
    rand_like randn_like relu6 requires_grad_ selu softplus softsign tanhshrink to type_as where zeros_like
"""
_SEGMENT_REDUCTIONS = {"sum": "sum", "mean": "mean", "prod": "prod", "amax": "max", "amin": "min"}


@handles(*(name for name in OPERATORS if "matmul" not in name), *_ELEMENTWISE.split())
def _elementwise(function: Any, *args: Any, **kwargs: Any) -> Jagged:
    first = next(x for x in internals.tree_leaves((args, kwargs)) if isinstance(x, Jagged))
    is_cast = function.__name__ in ("to", "type_as")

    def values(x: Any) -> Tensor:
        if not isinstance(x, Jagged):
            return x if is_cast else _aligned(x, first)  # type: ignore[no-any-return]
        if not is_cast and (x.axis, x.ndim) != (first.axis, first.ndim):
            refuse(f"{function.__name__} with another ragged axis")
        return x.data

    args, kwargs = internals.tree_map_only((Jagged, Tensor), values, (args, kwargs))
    result = function(*args, **kwargs)
    return result if is_cast and args[0] is not first.data else first.holding(result)  # type: ignore[no-any-return]


def _aligned(dense: Tensor, x: Jagged) -> Tensor:
    """A dense operand, in the shape that broadcasts against the values."""
    if dense.ndim < x.ndim:
        return dense
    if internals.statically_known_true(dense.shape[0] == 1):
        return dense[0]
    if internals.statically_known_true(dense.shape[x.axis] == 1):
        rows = dense.squeeze(x.axis).repeat_interleave(x.covering_lengths(), 0, output_size=x.rows.shape[0])
        return x.with_rows(rows).data
    return x.from_padded(dense).data


@handles("linear", "embedding")
def _by_rows(function: Any, x: Jagged, *args: Any, **kwargs: Any) -> Jagged:
    if function.__name__ == "linear":
        x.inner(-1, "linear")
    return x.holding(function(x.data, *args, **kwargs))


@handles("layer_norm", "rms_norm")
def _normalize(
    function: Any, x: Jagged, normalized_shape: Sequence[Any], *args: Any, **kwargs: Any
) -> Jagged:
    if len(normalized_shape) >= x.ndim - x.axis:
        refuse(f"{function.__name__} along the ragged axis")
    return x.holding(function(x.data, normalized_shape, *args, **kwargs))


@handles("glu")
def _glu(function: Any, x: Jagged, dim: int = -1) -> Jagged:
    return x.holding(function(x.data, x.inner(dim, "glu")))


@handles("matmul", "bmm", "__matmul__", "__imatmul__")
def _matmul(_function: Any, a: Any, b: Any) -> Any:
    if isinstance(a, Jagged) and a.axis == a.ndim - 1:  # The ragged axis is summed over.
        if not isinstance(b, Jagged) or b.axis != b.ndim - 2:
            refuse("a product along the ragged axis with another kind of axis")
        return a.padded(0) @ b.padded(0)
    if isinstance(a, Jagged) and isinstance(b, Jagged):
        if a.axis != b.axis or a.axis >= a.ndim - 2:
            refuse("a product with two ragged axes")
        return a.holding(a.data @ b.data)
    if isinstance(a, Jagged):
        return a.holding(a.data @ b) if b.ndim < a.ndim else a.from_padded(a.padded(0) @ b)
    if b.axis == b.ndim - 2:
        refuse("a product along the ragged axis with another kind of axis")
    return b.holding(a @ b.data) if a.ndim < b.ndim else b.from_padded(a @ b.padded(0))


@handles("softmax", "log_softmax")
def _softmax(function: Any, x: Jagged, dim: int, dtype: Any = None, **_: Any) -> Jagged:
    x = x if dtype is None else x.holding(x.data.to(dtype))
    if dim % x.ndim != x.axis or function.__name__ != "softmax":
        return x.holding(function(x.data, x.inner(dim, function.__name__)))
    x.longest.known = True
    return x.with_rows(FUNCTIONS["segment_softmax"](x.rows, x.bounds, encoding="offsets"))


@handles(*_SEGMENT_REDUCTIONS, "max", "min", "argmax", "argmin", "any", "all")
def _reduce(function: Any, x: Jagged, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    name = function.__name__
    if isinstance(dim, Jagged | Tensor):  # The other meaning of max and min.
        return _elementwise(function, x, dim)
    if dim is None or (isinstance(dim, Sequence) and not dim):
        return function(x.data, **options).reshape([1] * x.ndim * keepdim)
    axes = {axis % x.ndim for axis in (dim if isinstance(dim, Sequence) else [dim])}
    if axes == {x.axis}:
        return _reduce_sequences(function, x, keepdim, options)
    if len(axes & {0, x.axis}) == 1:
        refuse(f"{name} along only one of the batch and ragged axes, or that with others,")
    inner = [axis - 1 for axis in sorted(axes - {0})]
    result = function(x.data, inner if isinstance(dim, Sequence) else inner[0], keepdim, **options)
    if 0 in axes:
        return result[None] if keepdim else result
    axis = x.axis - sum(axis < x.axis for axis in axes if not keepdim)
    return internals.tree_map_only(Tensor, lambda data: x.holding(data, axis), result)


def _reduce_sequences(function: Any, x: Jagged, keepdim: bool, options: dict[str, Any]) -> Any:
    """An empty sequence gives the padding that torch reduces: for a maximum, the least finite number."""
    name, rows = function.__name__, x.rows
    if name.endswith(("max", "min")):
        limits = torch.finfo(rows.dtype) if rows.is_floating_point() else torch.iinfo(rows.dtype)
        neutral = limits.min if name.endswith("max") else limits.max
    else:
        neutral = math.nan if name == "mean" else int(name in ("prod", "all"))
    if name not in _SEGMENT_REDUCTIONS:
        batch = x.padded(neutral)
        border = batch.new_full([1 if k == x.axis else n for k, n in enumerate(batch.shape)], neutral)
        return function(torch.cat([batch, border], x.axis), x.axis, keepdim, **options)
    dtype = options.get("dtype") or (
        torch.long if name in ("sum", "prod") and not rows.is_floating_point() else rows.dtype
    )
    rows = rows.to(dtype if dtype.is_floating_point else torch.long)
    empty = rows.new_full((), neutral)
    result = FUNCTIONS["segment_reduce"](
        rows, x.bounds, empty, reduction=_SEGMENT_REDUCTIONS[name], encoding="offsets"
    )
    return (result.unsqueeze(x.axis) if keepdim else result).to(dtype)


@handles("scaled_dot_product_attention")
def _attention(
    _function: Any,
    query: Jagged,
    key: Jagged,
    value: Jagged,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Jagged:
    """On padded copies."""
    if attn_mask is not None or not all(
        isinstance(x, Jagged) and x.axis == x.ndim - 2 for x in (query, key, value)
    ):
        refuse("attention with a mask, or along another axis than the ragged one,")
    q, k, v = (x.padded(0) for x in (query, key, value))
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = (q * (q.shape[-1] ** -0.5 if scale is None else scale)) @ k.transpose(-1, -2)
    steps = torch.arange(k.shape[-2], device=k.device)
    seen = steps < as_leading(key.bounds.diff(), scores)
    if is_causal:
        seen = seen & (steps <= torch.arange(q.shape[-2], device=q.device)[:, None])
    # With no keys, a query takes the mean of the padding, which is zero.
    weights = torch.where(seen, scores, torch.finfo(scores.dtype).min).softmax(-1)
    result = query.from_padded((F.dropout(weights, dropout_p) if dropout_p else weights) @ v)
    result.longest = Longest(**vars(query.longest))
    return result
