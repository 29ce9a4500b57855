"""Iterating over a dynamic axis, and putting the results together."""

from collections.abc import Callable
from types import EllipsisType
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals, loops
from onnx_segops.torch.loops import Items
from onnx_segops.torch.registry import replaces


@replaces(torch.unbind, Tensor.unbind)
def _unbind(original: Any, input: Tensor, dim: int = 0) -> Any:
    """Iterating over a tensor comes here too."""
    if not loops.may_loop(input.shape[dim]):
        return original(input, dim)
    return Items(input.shape[dim], lambda k: loops.row(input.movedim(dim, 0), k))


@replaces(torch.split, Tensor.split)
def _split(original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Chunks of one size. A tensor without rows has one chunk too."""
    size, dim = (*args, *(kwargs[name] for name in sorted(kwargs, key="dim".__eq__)), 0)[:2]
    if type(size) is not int or size < 1:
        return original(tensor, *args, **kwargs)
    total = tensor.shape[dim]
    if not loops.may_loop(count := (total + size - 1) // size + 1 // (total + 1)):
        return original(tensor, *args, **kwargs)

    def chunk(k: Any) -> Tensor:
        length = torch.full((), total - k * size, dtype=torch.long).clamp(0, size).item()
        internals.check(length >= 0)
        return tensor.index_select(dim, torch.arange(length, device=tensor.device) + k * size)

    return Items(count, chunk)


def _joining(is_stack: bool) -> Callable[..., Any]:
    def join(original: Any, tensors: Any, dim: int = 0, **options: Any) -> Any:
        current = loops.CURRENT.get()
        if current and current.is_used and type(tensors) in (list, tuple) and not options:
            whole = current.collected(tensors, dim, is_stack)
            if whole is not None:
                return whole
        return original(tensors, options.pop("axis", dim), **options)

    return join


replaces(torch.stack)(_joining(True))
replaces(torch.cat, torch.concat, torch.concatenate)(_joining(False))


@replaces(Tensor.__setitem__)
def _assign(original: Any, x: Tensor, index: Any, value: Any) -> None:
    """torch would fix an index, or the bounds of a slice, that are 0-D tensors."""

    def symbolic(item: Any) -> Any:
        if isinstance(item, Tensor) and not item.ndim and item.dtype in (torch.int32, torch.int64):
            return item.item()
        if not isinstance(item, slice):
            return item
        return slice(*(n.item() if isinstance(n, Tensor) else n for n in (item.start, item.stop, item.step)))

    index = tuple(map(symbolic, index)) if isinstance(index, tuple) else symbolic(index)
    if (current := loops.CURRENT.get()) and current.assigned(x, index, value):
        return
    items = index if isinstance(index, tuple) else (index,)
    is_view = all(isinstance(item, int | torch.SymInt | slice | EllipsisType | None) for item in items)
    if is_view and any(isinstance(item, torch.SymInt) for item in items):
        x, index = internals.call_as_traced(Tensor.__getitem__, x, index), ...
    original(x, index, value)
