"""Dense functions that ragged models use, and that torch traces for one size or cannot translate."""

import math
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor

from onnx_segops.torch.registry import edits_graph, replaces, translates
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
