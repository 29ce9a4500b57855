"""PyTorch Geometric's shortcuts on data, and its functions that a trace would write badly."""

from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.registry import replaces, settles

_NN, _UTILS = "torch_geometric.nn.", "torch_geometric.utils."


@settles(
    _UTILS + "num_nodes:maybe_num_nodes",
    _UTILS + "_scatter:scatter",
    _UTILS + "_scatter:scatter_argmax",
    "torch_geometric.index:index2ptr",
    _NN + "aggr.base:Aggregation.__call__",
    _NN + "aggr.fused:FusedAggregation.forward",
    _NN + "conv.gat_conv:GATConv.edge_update",
    _NN + "conv.hypergraph_conv:HypergraphConv.forward",
    _NN + "pool.pool:pool_edge",
)
def _as_for_large_sizes(side: bool | None) -> bool | None:
    """They ask whether an index is empty, and the other side gives the same if it is."""
    return side


@settles(_UTILS + "_coalesce:coalesce", _UTILS + "_sort_edge_index:sort_edge_index")
def _no_shortcut(side: bool | None) -> bool:
    """``coalesce`` merges even if no edge repeats. Neither has more nodes than its int64 keys can hold."""
    return bool(side)


@settles(_NN + "aggr.quantile:QuantileAggregation.forward")
def _given_size(side: bool | None) -> bool:
    """``dim_size or 0`` is ``dim_size``."""
    return True


@replaces("torch_geometric._compile:is_compiling")
def _is_compiling(original: Any) -> bool:
    """The generated ``propagate`` would skip a layer's hooks, on which ``to_hetero_with_bases`` relies."""
    caller = internals.model_frame()
    return bool(original()) and not (caller and caller.f_code.co_name in ("propagate", "edge_updater"))


@replaces(_UTILS + "_scatter:scatter")
def _scatter(
    original: Any, src: Tensor, index: Tensor, dim: int = 0, dim_size: Any = None, reduce: str = "sum"
) -> Any:
    """The original joins ``dim_size`` to a ``torch.Size``, which fixes a tensor like ``batch.max() + 1``."""
    return original(src, index, dim, dim_size.item() if isinstance(dim_size, Tensor) else dim_size, reduce)


@replaces(_UTILS + "functions:cumsum")
def _cumsum(_: Any, x: Tensor, dim: int = 0) -> Tensor:
    """The original writes into views of an empty tensor."""
    zeros = x.new_zeros(*x.shape[:dim], 1, *x.shape[dim % x.ndim + 1 :])
    return torch.cat([zeros, x.cumsum(dim, dtype=x.dtype)], dim)


@replaces(_UTILS + "_to_dense_batch:to_dense_batch")
def _to_dense_batch(
    original: Any,
    x: Tensor,
    batch: Tensor | None = None,
    fill_value: Any = 0.0,
    max_num_nodes: Any = None,
    batch_size: Any = None,
) -> Any:
    """PackSegments. ``batch`` is sorted, as the original needs it to be."""
    if batch is None:
        if max_num_nodes is None:
            return original(x)
        batch = x.new_zeros(x.shape[0], dtype=torch.long)
    batch_size = batch.max().item() + 1 if batch_size is None else batch_size
    counts = batch.new_zeros(batch_size).index_add(0, batch, torch.ones_like(batch))
    fill = fill_value.to(x).reshape(()) if isinstance(fill_value, Tensor) else x.new_full((), fill_value)
    if max_num_nodes is None or type(max_num_nodes) is int:
        limit = -1 if max_num_nodes is None else max_num_nodes
        return tuple(FUNCTIONS["pack_segments"](counts, x, fill, max_length=limit))
    places = torch.arange(max_num_nodes, device=x.device)
    mask = places < counts[:, None]
    rows = torch.where(mask, (counts.cumsum(0) - counts)[:, None] + places, -1)
    return torch.cat([x, fill.expand(1, *x.shape[1:])])[rows], mask


@replaces(_UTILS + "_to_dense_adj:to_dense_adj")
def _to_dense_adj(
    _: Any,
    edge_index: Tensor,
    batch: Tensor | None = None,
    edge_attr: Tensor | None = None,
    max_num_nodes: Any = None,
    batch_size: Any = None,
) -> Tensor:
    """The original branches up to six times."""
    if batch is None:
        batch = edge_index.new_zeros(edge_index.max().item() + 1)  # type: ignore[arg-type]
        batch_size = 1 if batch_size is None else batch_size
    if batch_size is None:
        batch_size = batch.max().clamp(min=0).item() + 1
    counts = FUNCTIONS["scatter_reduce"](torch.ones_like(batch), batch, batch_size)
    side = counts.max().item() if max_num_nodes is None else max_num_nodes
    row, column = edge_index - (counts.cumsum(0) - counts)[batch][edge_index]
    cells, size = (batch[edge_index[0]] * side + row) * side + column, batch_size * side * side
    values = torch.ones(cells.shape, device=cells.device) if edge_attr is None else edge_attr
    shape = batch_size, side, side, *values.shape[1:]
    if max_num_nodes is not None:
        kept = (row < side) & (column < side)
        cells, values = cells[kept], values[kept]
    internals.check(side >= 0)
    return values.new_zeros(size, *values.shape[1:]).index_add(0, cells, values).view(shape)
