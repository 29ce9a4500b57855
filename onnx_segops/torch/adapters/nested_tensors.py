"""Makes jagged nested tensors, takes them apart, and changes their shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import ragged
from onnx_segops.torch.jagged import RAGGED, Jagged, Longest, handles, refuse
from onnx_segops.torch.registry import replaces
from onnx_segops.torch.sequences import Sequences, joined


@replaces("torch.nested:nested_tensor_from_jagged")
def _from_jagged(
    _original: Any,
    values: Tensor,
    offsets: Tensor | None = None,
    lengths: Tensor | None = None,
    jagged_dim: int | None = None,
    min_seqlen: Any = None,
    max_seqlen: Any = None,
) -> Jagged:
    if offsets is None and lengths is not None:
        offsets = ragged.offsets_of(lengths)
    elif offsets is None or lengths is not None:
        refuse("giving both offsets and lengths, or neither,")
    return Jagged(values, offsets, jagged_dim or 1, Longest(max_seqlen is not None, max_seqlen))


@replaces("torch.nested:as_nested_tensor")
def _as_nested(original: Any, ts: Any, dtype: Any = None, device: Any = None, layout: Any = None) -> Any:
    if isinstance(ts, Jagged):
        return ts.to(device=device, dtype=dtype)
    if layout != torch.jagged:
        return original(ts, dtype, device, layout)
    if isinstance(ts, Tensor):
        offsets = torch.arange(ts.shape[0] + 1, device=ts.device) * ts.shape[1]
        return Jagged(ts.flatten(0, 1).to(device, dtype), offsets, 1, Longest(True, ts.shape[1]))
    rows, lengths = joined(ts)
    return Jagged(rows.to(device, dtype), ragged.offsets_of(lengths), 1, Longest(known=True))


@replaces("torch.nested:nested_tensor")
def _nested(original: Any, tensor_list: Any, **options: Any) -> Any:
    if options.get("layout") != torch.jagged:
        return original(tensor_list, **options)
    return _as_nested(None, tensor_list, options.get("dtype"), options.get("device"), torch.jagged).detach()


@handles("to_padded_tensor", "nested_to_padded_tensor")
def _to_padded(_function: Any, x: Jagged, padding: float, output_size: Any = None) -> Tensor:
    """Unless torch knows the longest sequence, it makes room for one that has every row."""
    if output_size is not None:
        return x.padded(padding, output_size[x.axis])
    return x.padded(padding, x.longest.stated if x.longest.known else x.rows.shape[0])


@handles("unbind")
def _unbind(_function: Any, x: Jagged, dim: int = 0) -> Sequences:
    if dim != 0 or x.axis != 1:
        refuse("unbind, but along the batch axis with the ragged axis next,")
    return Sequences(x.data[x.bounds[0] : x.bounds[-1]], x.bounds.diff())


@handles("transpose", "swapaxes", "swapdims")
def _transpose(_function: Any, x: Jagged, dim0: int, dim1: int) -> Jagged:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(None, x, order)


@handles("permute")
def _permute(_function: Any, x: Jagged, *dims: Any) -> Jagged:
    order = [dim % x.ndim for dim in _listed(dims)]
    if order[0] != 0:
        refuse("moving the batch axis")
    return x.holding(x.data.permute([dim - 1 for dim in order[1:]]), order.index(x.axis))


@handles("unsqueeze")
def _unsqueeze(_function: Any, x: Jagged, dim: int) -> Jagged:
    if (dim := dim % (x.ndim + 1)) == 0:
        refuse("unsqueeze before the batch axis")
    return x.holding(x.data.unsqueeze(dim - 1), x.axis + (dim <= x.axis))


@handles("squeeze", "select", "unflatten")
def _reshape_axis(function: Any, x: Jagged, dim: int, *args: Any, **kwargs: Any) -> Jagged:
    data = function(x.data, inner := x.inner(dim, function.__name__), *args, **kwargs)
    return x.holding(data, x.axis + (data.ndim - x.data.ndim) * (inner < x.axis))


@handles("flatten")
def _flatten(_function: Any, x: Jagged, start_dim: int = 0, end_dim: int = -1) -> Jagged:
    first, last = x.inner(start_dim, "flatten"), x.inner(end_dim, "flatten")
    if first < x.axis - 1 < last:
        refuse("flatten across the ragged axis")
    return x.holding(x.data.flatten(first, last), x.axis - (last - first) * (last < x.axis))


@handles("view", "reshape", "expand")
def _reshape(function: Any, x: Jagged, *shape: Any) -> Jagged:
    sizes = _listed(shape)
    if len(sizes) <= x.axis or not (sizes[x.axis] is RAGGED or sizes[x.axis] == -1):
        refuse(f"{function.__name__} that changes the ragged axis")
    sizes[x.axis] = x.rows.shape[0]
    if function.__name__ == "expand":
        return x.holding(x.data.expand(sizes[1:]))
    # With no rows, a -1 could stand for any size.
    row = x.rows.new_empty(x.rows.shape[1:]).reshape([*sizes[1 : x.axis], *sizes[x.axis + 1 :]]).shape
    return x.holding(x.data.reshape(*row[: x.axis - 1], sizes[x.axis], *row[x.axis - 1 :]))


@handles("chunk", "split", "split_with_sizes")
def _split(function: Any, x: Jagged, parts: Any, dim: int = 0) -> tuple[Jagged, ...]:
    return tuple(map(x.holding, function(x.data, parts, x.inner(dim, function.__name__))))


@handles("narrow")
def _narrow(_function: Any, x: Jagged, dim: int, start: Any, length: Any) -> Jagged:
    return x.holding(x.data.narrow(x.inner(dim, "narrow"), start, length))


@handles("cat", "concat", "concatenate", "stack")
def _join(function: Any, tensors: Sequence[Jagged], dim: int = 0) -> Jagged:
    first = tensors[0]
    if not all(isinstance(x, Jagged) and x.axis == first.axis for x in tensors):
        refuse(f"{function.__name__} with tensors of another kind")
    inner = first.inner(dim, function.__name__, first.ndim + (function.__name__ == "stack"))
    data = function([x.data for x in tensors], inner)
    return first.holding(data, first.axis + (data.ndim - first.data.ndim) * (inner < first.axis))


@handles("__getitem__")
def _index(_function: Any, x: Jagged, index: Any) -> Any:
    if isinstance(index, int | torch.SymInt) and x.axis == 1:
        return _unbind(None, x)[index]
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(item is None or item is ... or isinstance(item, int | slice) for item in items):
        refuse("indexing by a tensor")
    if ... in items:
        at, taken = items.index(...), sum(item is not None for item in items) - 1
        items[at : at + 1] = [slice(None)] * (x.ndim - taken)
    if any(item != slice(None) for item in items[: x.axis + 1]):
        refuse("indexing up to the ragged axis")
    return x.holding(x.data[tuple(items[1:])])


def _listed(sizes: tuple[Any, ...]) -> list[Any]:
    return list(sizes[0] if isinstance(sizes[0], Sequence) else sizes)
