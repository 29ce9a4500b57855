"""Errors that the model catches. A trace raises none that depend on sizes, so each becomes a branch."""

from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals, syntax
from onnx_segops.torch.registry import during_export

_NAMES = ("max", "min", "amax", "amin", "aminmax", "argmax", "argmin")
_EXTREMES = {getattr(owner, name) for owner in (torch, Tensor) for name in _NAMES}


@during_export
def _extremes_of_nothing() -> Any:
    def choose(function: Any, args: Any, kwargs: Any) -> None:
        if function not in _EXTREMES or not args:
            return
        dim = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
        if isinstance(dim, Tensor) or "other" in kwargs or not args[0].ndim:
            return
        if (place := internals.model_place()) and syntax.is_in_try(place):
            sizes: Any = [args[0].shape[k] for k in internals.tree_leaves(dim) if k is not None] or args[
                0
            ].shape
            for size in (size for size in sizes if type(size) is not int):
                with internals.asked_by_the_model():
                    if (torch.full((), size) == 0).item():
                        raise (RuntimeError if dim is None else IndexError)("no elements to choose from")

    return internals.intercepting(choose)
