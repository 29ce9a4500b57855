"""PyTorch Geometric's layers that have a matrix per type, and loop over the types."""

from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch.registry import replaces

ops = torch.ops.segops
_CONVOLUTIONS = "torch_geometric.nn.conv.rgcn_conv"
_REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "max", "min": "min"}


@replaces("torch_geometric.nn.dense.linear:HeteroLinear.forward")
def hetero_linear(original: Any, self: Any, x: Tensor, type_vec: Tensor) -> Tensor:
    if x.ndim != 2:
        return original(self, x, type_vec)  # type: ignore[no-any-return]
    lengths = ops.scatter_reduce.default(torch.ones_like(type_vec), type_vec, self.num_types)
    if self.is_sorted:
        return ops.segment_mat_mul.default(x, lengths, self.weight, self.bias)  # type: ignore[no-any-return]
    total = x.shape[0]  # Merging by distinct keys sorts the rows.
    keys, rows = ops.merge_selected_rows.default(
        type_vec.long() * total + torch.arange(total, device=x.device), x
    )
    products = ops.segment_mat_mul.default(rows, lengths, self.weight, self.bias)
    return ops.scatter_reduce.default(products, keys - keys // total * total, total)  # type: ignore[no-any-return]


def _is_plain(layer: Any, edge_index: Any) -> bool:
    """Whether the layer passes its messages as the library's own class does."""
    steps = ("_propagate_", "_message_", "_aggregate_")
    hooks = [held for name, held in vars(layer).items() if name.startswith(steps) and name.endswith("_hooks")]
    return (
        type(layer).__module__ == _CONVOLUTIONS
        and isinstance(layer.aggr, str)
        and layer.aggr in _REDUCTIONS
        and isinstance(edge_index, Tensor)
        and edge_index.layout == torch.strided
        and not (layer.explain or any(hooks))
    )


@replaces(f"{_CONVOLUTIONS}:RGCNConv.forward", f"{_CONVOLUTIONS}:FastRGCNConv.forward")
def relational_convolution(original: Any, self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Any:
    """Reduces the edges that share a relation and a target, and multiplies only those rows."""
    if edge_type is None or not _is_plain(self, edge_index):
        return original(self, x, edge_index, edge_type)
    sources = x[0] if isinstance(x, tuple) else x
    sources = torch.arange(self.in_channels_l, device=self.weight.device) if sources is None else sources
    targets = x[1] if isinstance(x, tuple) else sources
    is_fast, has_features = type(self).__name__ == "FastRGCNConv", sources.is_floating_point()
    if has_features != targets.is_floating_point() or sources.ndim != 1 + has_features:
        return original(self, x, edge_index, edge_type)
    source, target = (edge_index[k] for k in ((0, 1) if self.flow == "source_to_target" else (1, 0)))
    count, relations, reduction = targets.shape[0], self.num_relations, _REDUCTIONS[self.aggr]

    # Looking a target up checks it, which its key could not show.
    keys = edge_type.long() * count + torch.arange(count, device=target.device).index_select(0, target)
    pairs, _ = ops.merge_selected_rows.default(keys, keys)
    grouping, types = (torch.searchsorted(pairs, keys), pairs.shape[0]), pairs // count

    weight = self.weight
    if self.num_bases is not None:
        weight = (self.comp @ weight.flatten(1)).view(relations, self.in_channels_l, self.out_channels)
    if has_features:
        rows = ops.gather_scatter_reduce.default(sources, source, *grouping, reduction=reduction)
        lengths = ops.scatter_reduce.default(torch.ones_like(types), types, relations)
        if self.num_blocks is None:
            messages = ops.segment_mat_mul.default(rows, lengths, weight)
        else:
            blocks = enumerate(rows.split(weight.shape[2], 1))
            messages = torch.cat(
                [ops.segment_mat_mul.default(part, lengths, weight[:, k]) for k, part in blocks], 1
            )
    else:
        nodes = source if is_fast else sources.index_select(0, source)
        picked = edge_type * weight.shape[1] + torch.arange(weight.shape[1], device=nodes.device)[nodes]
        messages = ops.gather_scatter_reduce.default(
            weight.flatten(0, 1), picked, *grouping, reduction=reduction
        )
    out = ops.scatter_reduce.default(messages, pairs - types * count, count)

    out = out if is_fast else out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))
    if self.root is not None:
        out = out + (targets @ self.root if has_features else self.root[targets])
    return out if self.bias is None else out + self.bias
