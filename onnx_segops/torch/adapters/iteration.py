"""Iterating over a dynamic axis, and putting the results together."""

from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals, loops
from onnx_segops.torch.loops import Items
from onnx_segops.torch.registry import replaces
from onnx_segops.torch.requiring import require

# A loop over the positions in a mask of at most so many elements is unrolled over all of them.
_LONGEST_MASK = 512


@replaces("torch._tensor:Tensor.__iter__")
def _iterate(original: Any, x: Tensor) -> Any:
    """``for expert in hit.nonzero()`` is a loop over all experts that skips some."""
    node: Any = internals.node_of(x) if internals.current_tracer() and not loops.CURRENT.get() else None
    match node and node.target is torch.ops.aten.nonzero.default and tuple(node.args[0].meta["val"].shape):
        case (int(count),) if count <= _LONGEST_MASK:
            return _positions(x, count)
    return original(x)


def _positions(found: Tensor, count: int) -> Iterator[Tensor]:
    for k in range(count):
        token = loops.IS_CHOOSING_ROUNDS.set(True)
        try:
            is_found = bool((found == k).any())
        finally:
            loops.IS_CHOOSING_ROUNDS.reset(token)
        if is_found:
            yield torch.tensor([k], device=found.device)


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
            if whole is not None and is_stack:  # No trace sees the other side of ``if results:``.
                is_empty = torch.full((), whole.shape[dim]) == 0
                statement = "a loop whose results are stacked has at least one round"
                return whole * require(torch.ones((), dtype=torch.long), is_empty, statement).to(whole)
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


@replaces(Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__radd__, Tensor.__iadd__)
def _add(original: Any, *args: Any, **options: Any) -> Any:
    if (current := loops.CURRENT.get()) and len(args) == 2 and not options:
        return current.summed(original, *args)
    return original(*args, **options)


@replaces(Tensor.index_add_)
def _index_add(original: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    if (current := loops.CURRENT.get()) and len(args) == 3 and not options and current.added_at(x, *args):
        return x
    return original(x, *args, **options)
