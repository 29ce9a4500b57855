"""torch_scatter. Its operators read their tensors' memory, so a trace calls these in their place."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from onnx_segops.schemas.types import NUMBER
from onnx_segops.torch.adapters.derivatives import TAKING_DERIVATIVES
from onnx_segops.torch.internals import tree_leaves
from onnx_segops.torch.registry import replaces
from onnx_segops.torch.tensors import TORCH_DTYPES

ops = torch.ops.segops
_NUMBERS = [TORCH_DTYPES[element_type] for element_type in NUMBER]


def _aligned(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """With the rank of ``src``. A 1-D index lies along ``dim``, and any other on the leading axes."""
    before = dim if index.ndim == 1 else 0
    for axis in [0] * before + [-1] * (src.ndim - index.ndim - before):
        index = index.unsqueeze(axis)
    return index


def _as_vector(index: Tensor, dim: int) -> Tensor | None:
    """The values along ``dim``, if every other axis is fixed at 1."""
    if index.ndim == 1:
        return index
    others = [size for axis, size in enumerate(index.shape) if axis != dim]
    return index.flatten() if dim < index.ndim and all(map(_is_one, others)) else None


def _is_one(size: Any) -> bool:
    return isinstance(size, int) and size == 1


def _row_index(index: Tensor, src: Tensor, dim: int) -> Tensor | None:
    """An entry per slice of ``src``, if the index says that little."""
    vector = _as_vector(index, dim)
    return vector.expand(src.shape[dim]) if vector is not None and _is_one(vector.shape[0]) else vector


def _size(number: Tensor) -> Any:
    size = number.item()
    torch.ops.aten.sym_constrain_range_for_size(size)
    return size


def _count(index: Tensor, dim: int, out: Tensor | None, dim_size: Any) -> Any:
    if out is not None:
        return out.shape[dim]
    if dim_size is None:
        return _size(torch.cat([index.flatten(), index.new_full((1,), -1)]).amax(0) + 1)
    return _size(dim_size) if isinstance(dim_size, Tensor) else dim_size


def _filled(src: Tensor, dim: int, count: Any, number: Any = 0) -> Tensor:
    return src.new_full((*src.shape[:dim], count, *src.shape[dim + 1 :]), number)


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def _along(dim: int, reduce: Callable[..., Any], src: Tensor, *others: Any, **attrs: Any) -> list[Tensor]:
    """The results of one of our reductions along any axis, and of the narrow integers too."""
    rows = src.movedim(dim, 0) if dim else src
    first, *rest = tree_leaves(reduce(rows if src.dtype in _NUMBERS else rows.long(), *others, **attrs))
    return [result.movedim(0, dim) if dim else result for result in (first.to(src.dtype), *rest)]


def _worst(reduction: str, dtype: torch.dtype) -> Any:
    """The finite number that torch_scatter starts an extreme from."""
    limits: Any = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min if reduction == "max" else limits.max


def _fails_to_beat(reduction: str, values: Tensor, start: Any) -> Tensor:
    return values <= start if reduction == "max" else values >= start


def _sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: Any = None
) -> Tensor:
    dim %= src.ndim
    start = _filled(src, dim, _count(index, dim, out, dim_size)) if out is None else out
    return _into(out, start.scatter_add(dim, _aligned(index, src, dim).expand_as(src), src))


def _product(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: Any) -> Tensor:
    dim %= src.ndim
    start = out
    if start is None:  # Without any rows, its empty segments give 0.
        has_rows = torch.ones_like(index, dtype=torch.long).sum().clamp(max=1).to(src.dtype)
        start = _filled(src, dim, _count(index, dim, out, dim_size), 1) * has_rows
    return _into(out, start.scatter_reduce(dim, _aligned(index, src, dim).expand_as(src), src, "prod"))


def _mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: Any = None,
    rounding: str = "floor",
) -> Tensor:
    dim %= src.ndim
    count, aligned = _count(index, dim, out, dim_size), _aligned(index, src, dim)
    if out is None and src.is_floating_point():
        spread = aligned.expand_as(src)
        return _filled(src, dim, count).scatter_reduce(dim, spread, src, "mean", include_self=False)
    sums = _sum(src, index, dim, out, count)
    sizes = _sum(torch.ones_like(aligned, dtype=src.dtype), aligned, dim, None, count).clamp(min=1)
    return _into(out, sums.div(sizes, rounding_mode=None if src.is_floating_point() else rounding))


def _extremes(reduction: str, src: Tensor, index: Tensor, dim: int, count: Any) -> list[Tensor]:
    """As our operators define them: an empty segment gives 0 and the number of rows."""
    if (vector := _row_index(index, src, dim)) is not None:
        return _along(dim, ops.scatter_reduce_with_arg.default, src, vector, count, reduction=reduction)
    spread, total = _aligned(index, src, dim).expand_as(src), src.shape[dim]
    values = _filled(src, dim, count).scatter_reduce(dim, spread, src, "a" + reduction, include_self=False)
    holds = (src == values.gather(dim, spread)) | (src != src)
    rows = torch.where(holds, _aligned(torch.arange(total, device=src.device), src, dim), total)
    return [values, _filled(rows, dim, count, total).scatter_reduce(dim, spread, rows, "amin")]


def _from_rows(values: Tensor, src: Tensor, arg: Tensor, dim: int) -> Tensor:
    """torch_scatter gives an extreme's whole gradient to its row, where our operators share it among ties."""
    if not (TAKING_DERIVATIVES.get() and src.requires_grad):
        return values
    return torch.cat([src, _filled(src, dim, 1)], dim).gather(dim, arg)


def _extreme(
    reduction: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: Any
) -> tuple[Tensor, Tensor]:
    """Only a row that beats the start counts, so a segment of masked rows is as an empty one."""
    dim %= src.ndim
    values, arg = _extremes(reduction, src, index, dim, _count(index, dim, out, dim_size))
    values = _from_rows(values, src, arg, dim)
    if out is None:
        is_unmet = _fails_to_beat(reduction, values, _worst(reduction, src.dtype))
    else:
        is_unmet = _fails_to_beat(reduction, values, out) | (arg == src.shape[dim])
    values = torch.where(is_unmet, 0 if out is None else out, values)
    return _into(out, values), torch.where(is_unmet, src.shape[dim], arg)


def _segment_coo(reduction: str, src: Tensor, index: Tensor, out: Tensor | None, dim_size: Any) -> Any:
    arguments = src, index, index.ndim - 1, out, dim_size
    if reduction in ("max", "min"):
        return _extreme(reduction, *arguments)
    return _sum(*arguments) if reduction == "sum" else _mean(*arguments, rounding="trunc")


def _passed_offsets(indptr: Tensor, total: Any) -> Tensor:
    """For each of ``total`` rows, how many offsets are at or before it: its segment, plus 1."""
    return _sum(torch.ones_like(indptr), indptr, -1, None, total + 1).cumsum(-1)[..., :-1]


def _segment_csr(reduction: str, src: Tensor, indptr: Tensor, out: Tensor | None) -> Any:
    dim, is_extreme = indptr.ndim - 1, reduction in ("max", "min")
    offsets = _as_vector(indptr, dim)
    if offsets is not None and (reduction != "mean" or src.is_floating_point()):
        reduce = ops.segment_reduce_with_arg if is_extreme else ops.segment_reduce
        results = _along(dim, reduce.default, src, offsets, reduction=reduction, encoding="offsets")
    else:  # Each position on the leading axes has its own segments, and one more at either end.
        index, count = _passed_offsets(indptr, src.shape[dim]), indptr.shape[dim] + 1
        if is_extreme:
            results = _extremes(reduction, src, index, dim, count)
        else:
            results = [_segment_coo(reduction, src, index, None, count)]
        results = [torch.ops.aten.slice(result, dim, 1, -1) for result in results]
    if not is_extreme:
        return _into(out, results[0])
    bound = {"min" if reduction == "max" else "max": _worst(reduction, src.dtype)}
    values = _from_rows(results[0], src, results[1], dim)
    return _into(out, values.clamp(**bound) if src.is_floating_point() else values), results[1]


def _gather_coo(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    dim = index.ndim - 1
    if (vector := _as_vector(index, dim)) is not None:
        return _into(out, src.index_select(dim, vector))
    shape = (*src.shape[:dim], index.shape[dim], *src.shape[dim + 1 :])
    return _into(out, src.gather(dim, _aligned(index, src, dim).expand(shape)))


def _gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    """Rows in no segment keep the values of ``out``. Without it, torch_scatter leaves them undefined."""
    dim = indptr.ndim - 1
    if out is None and (offsets := _as_vector(indptr, dim)) is not None:
        ids = ops.segment_ids.default(torch.cat([offsets.new_zeros(1), offsets[1:]]), encoding="offsets")
        return src.index_select(dim, ids)
    passed = _passed_offsets(indptr, _size(indptr.flatten()[-1]) if out is None else out.shape[dim])
    spare = _filled(src, dim, 1)
    rows = _gather_coo(torch.cat([spare, src, spare], dim), passed, None)
    is_inside = _aligned((passed > 0) & (passed < indptr.shape[dim]), src, dim)
    return rows if out is None else out.copy_(torch.where(is_inside, rows, out))


_SEGMENT_REDUCTIONS = "sum", "mean", "max", "min"
_OPERATORS: dict[str, Any] = {
    "scatter_sum": _sum,
    "scatter_mean": _mean,
    "scatter_mul": _product,
    "gather_coo": _gather_coo,
    "gather_csr": _gather_csr,
    **{f"scatter_{how}": functools.partial(_extreme, how) for how in ("max", "min")},
    **{f"segment_{how}_coo": functools.partial(_segment_coo, how) for how in _SEGMENT_REDUCTIONS},
    **{f"segment_{how}_csr": functools.partial(_segment_csr, how) for how in _SEGMENT_REDUCTIONS},
}


@replaces(*(f"torch_scatter::{name}" for name in _OPERATORS))
def _operator(original: Any, *args: Any) -> Any:
    return _OPERATORS[original.__name__.partition(".")[0]](*args)


@replaces("torch_scatter:scatter_sum")
def scatter_sum(original: Any, *args: Any, **kwargs: Any) -> Tensor:
    return _sum(*args, **kwargs)


@replaces("torch_scatter:scatter_mean")
def scatter_mean(original: Any, *args: Any, **kwargs: Any) -> Tensor:
    return _mean(*args, **kwargs)


@replaces("torch_scatter:scatter_softmax")
def scatter_softmax(original: Any, src: Tensor, index: Tensor, dim: int = -1, dim_size: Any = None) -> Any:
    dim %= src.ndim
    vector = _row_index(index, src, dim)
    if vector is None or not src.is_floating_point():
        return original(src, index, dim, dim_size=_count(index, dim, None, dim_size))
    count = None if dim_size is None else _count(index, dim, None, dim_size)
    return _along(dim, ops.scatter_softmax.default, src, vector, count)[0]


@replaces("torch_scatter:scatter_log_softmax")
def scatter_log_softmax(
    original: Any, src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: Any = None
) -> Any:
    return original(src, index, dim, eps, _count(index, dim, None, dim_size))


@replaces("torch_scatter:scatter_logsumexp", "torch_scatter:scatter_std")
def _with_count(
    original: Any,
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Their steps then share one size."""
    return original(src, index, dim, out, _count(index, dim, out, dim_size), *args, **kwargs)


@replaces("torch_geometric.utils._scatter:scatter_argmax")
def _geometric_argmax(original: Any, src: Tensor, index: Tensor, dim: int = 0, dim_size: Any = None) -> Any:
    """In an export it would avoid torch_scatter, and so answer otherwise for ties and empty segments."""
    if not sys.modules["torch_geometric.typing"].WITH_TORCH_SCATTER:
        return original(src, index, dim, dim_size)
    return _extreme("max", src, index, dim, None, dim_size)[1]
