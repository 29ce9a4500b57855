"""Dense functions that ragged models use, and that torch traces for one size or cannot translate."""

import math
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from onnx_segops.torch.registry import decomposes, edits_graph, replaces, translates
from onnx_segops.torch.requiring import require
from onnx_segops.torch.translations.nodes import Value, constant, op

# Up to this width, the differences of all pairs take little more memory than their distances.
_NARROW = 4


@replaces(torch.take_along_dim, Tensor.take_along_dim)
def _take_along_dim(_: Any, input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten()[indices.flatten()]
    own, given = list(input.shape), list(indices.shape)
    own[dim] = given[dim] = 1
    shape = list(torch.broadcast_shapes(own, given))
    shape[dim] = -1
    return input.expand(shape).gather(dim, indices.expand(shape))


@replaces(Tensor.fill_diagonal_)
def _fill_diagonal(original: Any, x: Tensor, fill_value: Any, wrap: bool = False) -> Any:
    if x.ndim != 2 or wrap:
        return original(x, fill_value, wrap)
    rows, columns = (torch.arange(n, device=x.device) for n in x.shape)
    return x.masked_fill_(rows[:, None] == columns, fill_value)


@replaces(torch.masked_select, Tensor.masked_select)
def _masked_select(_: Any, input: Tensor, mask: Tensor) -> Tensor:
    input, mask = torch.broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]  # type: ignore[no-any-return]


@replaces(torch.combinations)
def _combinations(original: Any, input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Each further member comes after the last one."""
    if input.ndim != 1 or r < 1:
        return original(input, r, with_replacement)
    places = torch.arange(input.shape[0], device=input.device)
    chosen = places[:, None]
    for _ in range(r - 1):
        rows, following = (places >= chosen[:, -1:] + (not with_replacement)).nonzero(as_tuple=True)
        chosen = torch.cat([chosen[rows], following[:, None]], 1)
    return input[chosen]


@replaces(torch.triu_indices, torch.tril_indices)
def _triangle(original: Any, row: Any, col: Any, offset: Any = 0, **options: Any) -> Tensor:
    if all(type(n) is int for n in (row, col, offset)):
        return original(row, col, offset, **options)
    rows, columns = (torch.arange(n, device=options.get("device")) for n in (row, col))
    above = columns - rows[:, None] - offset
    kept = above >= 0 if original is torch.triu_indices else above <= 0
    return kept.nonzero().t().to(options.get("dtype") or torch.long).contiguous()


@replaces(torch.linspace)
def _linspace(original: Any, start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    if type(steps) is int:
        return original(start, end, steps, **options)
    count = steps.item() if isinstance(steps, Tensor) else steps
    places = torch.arange(count, device=options.get("device")).double()
    fractions = places / (places.new_full((), count) - 1).clamp(min=1)
    return (start + (end - start) * fractions).to(options.get("dtype") or torch.get_default_dtype())  # type: ignore[no-any-return]


@replaces(torch.nn.functional.one_hot)
def _one_hot(original: Any, tensor: Tensor, num_classes: Any = -1) -> Tensor:
    if type(num_classes) is int and num_classes != -1:
        return original(tensor, num_classes)
    if type(num_classes) is int:
        num_classes = tensor.max() + 1
    count = num_classes.item() if isinstance(num_classes, Tensor) else num_classes
    classes = require(tensor, (tensor < 0) | (tensor >= count), "the classes given to one_hot are in range")
    return (classes[..., None] == torch.arange(count, device=tensor.device)).long()


@replaces(torch.median, Tensor.median)
def _median(_: Any, input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle values, or NaN if there is one. Sorting puts those last."""
    x, axis = (input.flatten(), 0) if dim is None else (input, dim)
    ordered, order = x.sort(dim=axis, stable=True)
    nans = ordered.isnan().sum(axis, keepdim=True)
    place = torch.where(nans > 0, x.shape[axis] - nans, (x.shape[axis] - 1) // 2)
    found = [part.gather(axis, place) for part in (ordered, order)]
    found = found if keepdim else [part.squeeze(axis) for part in found]
    return found[0] if dim is None else torch.return_types.median((found[0], found[1]))


@decomposes(torch.ops.aten.amax.default)
def _amax(x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    """torch's translation needs the axes to be named."""
    return NotImplemented if dim or not x.ndim else x.amax(list(range(x.ndim)), keepdim)


@decomposes(torch.ops.aten.amin.default)
def _amin(x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    return NotImplemented if dim or not x.ndim else x.amin(list(range(x.ndim)), keepdim)


@replaces(torch.cdist)
def _cdist(_: Any, x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    is_narrow = isinstance(x1.shape[-1], int) and x1.shape[-1] <= _NARROW
    if p != 2 or is_narrow or compute_mode.startswith("donot"):
        return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)  # type: ignore[no-any-return]
    a, b = x1.double(), x2.double().transpose(-1, -2)  # The terms nearly cancel for close points.
    squares = (a * a).sum(-1, keepdim=True) + (b * b).sum(-2, keepdim=True) - 2 * a @ b
    return squares.clamp(min=0).sqrt().to(x1.dtype)


def _without_blind_rows(attended: Tensor, mask: Tensor) -> Tensor:
    return attended.masked_fill((mask == -math.inf).all(-1, keepdim=True), 0)


@translates(_without_blind_rows)
def _translated(attended: Value, mask: Value) -> Value:
    best = op.ReduceMax(op.Cast(mask, to=ir.DataType.FLOAT), [len(mask.shape) - 1])
    return op.Where(op.Equal(best, -math.inf), constant(0, attended.dtype), attended)


@edits_graph
def _attend_to_nothing(module: torch.fx.GraphModule) -> None:
    """A query whose keys are all masked, as in an empty segment, gives 0. The translation gives NaN."""
    target = torch.ops.aten.scaled_dot_product_attention.default
    for node in module.graph.find_nodes(op="call_function", target=target):
        mask = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        if mask is not None and mask.meta["val"].is_floating_point():
            with module.graph.inserting_after(node):
                mended = module.graph.call_function(_without_blind_rows)
            node.replace_all_uses_with(mended, propagate_meta=True)
            mended.args = node, mask
            mended.name, node.name = node.name, mended.name  # The program's signature names its outputs.
