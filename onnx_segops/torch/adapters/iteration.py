"""Iterating over a dynamic axis, and putting the results together."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import loops
from onnx_segops.torch.loops import Items
from onnx_segops.torch.registry import replaces


@replaces(torch.unbind, Tensor.unbind)
def _unbind(original: Any, input: Tensor, dim: int = 0) -> Any:
    """Iterating over a tensor comes here too."""
    if not loops.may_loop(input.shape[dim]):
        return original(input, dim)
    return Items(input.shape[dim], lambda k: loops.row(input.movedim(dim, 0), k))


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
def _assign(original: Any, x: Tensor, index: Any, value: Any) -> Any:
    """torch would fix the bounds of a slice that are tensors."""

    def symbolic(item: Any) -> Any:
        if not isinstance(item, slice):
            return item
        return slice(*(n.item() if isinstance(n, Tensor) else n for n in (item.start, item.stop, item.step)))

    return original(x, tuple(map(symbolic, index)) if isinstance(index, tuple) else symbolic(index), value)
