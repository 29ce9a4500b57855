"""Makes the lists whose length varies: ``tolist``, and splits by such a list."""

from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals, loops
from onnx_segops.torch.registry import during_export, replaces
from onnx_segops.torch.sequences import Array, LazyList, Numbers, as_tensor, is_whole, split


def _is_varying(numbers: Any) -> bool:
    is_index = isinstance(numbers, Tensor) and numbers.dtype in (torch.int32, torch.int64)
    return is_index and numbers.ndim == 1 and not isinstance(numbers.shape[0], int)


@replaces(internals.TOLIST)
def _tolist(original: Any, tensor: Tensor) -> Any:
    is_from_model = torch.overrides.has_torch_function((tensor,))  # Not inside one of torch's functions.
    return Numbers(tensor.clone()) if is_from_model and _is_varying(tensor) else original(tensor)


@replaces(Tensor.numpy)
def _numpy(original: Any, tensor: Tensor, **options: Any) -> Any:
    is_counts = tensor.ndim == 1 and tensor.dtype in (torch.int32, torch.int64)
    return Array(tensor) if is_counts and not internals.is_real(tensor) else original(tensor, **options)


@during_export
def _indexing_by_lists() -> Any:
    """``x[rows.tolist()]`` is ``x[rows]``."""

    def is_list(item: Any) -> bool:
        return is_whole(item, Numbers) or type(item) is Array

    def choose(function: Any, args: Any, _: Any) -> Any:
        if function not in (Tensor.__getitem__, Tensor.__setitem__):
            return None
        items = args[1] if type(args[1]) is tuple else (args[1],)
        if not any(map(is_list, items)):
            return None
        index = tuple(as_tensor(item) if is_list(item) else item for item in items)
        return lambda x, _, *value: internals.call_as_traced(function, x, index, *value)

    return internals.intercepting(choose)


@replaces(torch.tensor, torch.as_tensor)
def _tensor(original: Any, data: Any, *args: Any, **options: Any) -> Any:
    if type(data) is Array:
        return torch.as_tensor(data.numbers.clone(), *args, **options)
    if (numbers := loops.collected_numbers(data)) is not None:
        data = Numbers(numbers)
    if is_whole(data, Numbers):
        options.pop("requires_grad", None)
        return torch.as_tensor(as_tensor(data), *args, **options)
    items = list(data) if isinstance(data, LazyList | torch.Size) else data
    if not args and any(isinstance(item, torch.SymInt) for item in internals.tree_leaves(items)):
        original = torch.tensor
    return internals.call_as_traced(original, items, *args, **options)


@replaces(Tensor.new_tensor)
def _new_tensor(original: Any, like: Tensor, data: Any, **options: Any) -> Any:
    if isinstance(data, Tensor):
        return original(like, data, **options)
    given = {name: value for name, value in options.items() if value is not None}
    return _tensor(torch.tensor, data, **{"dtype": like.dtype, "device": like.device} | given)


@replaces(torch.tensor_split, torch.Tensor.tensor_split)
def _tensor_split(original: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    cuts, *dim = *args, *(kwargs[name] for name in sorted(kwargs, key="dim".__eq__))
    if dim not in ([], [0]) or not (is_whole(cuts, Numbers) or _is_varying(cuts)):
        return original(input, *args, **kwargs)
    cuts = as_tensor(cuts)
    end = cuts.new_full((1,), input.shape[0])
    cuts = torch.where(cuts < 0, cuts + end, cuts).clamp(min=0).minimum(end)
    return split(input, torch.cat([cuts, end]) - torch.cat([end * 0, cuts]))
