"""PyTorch Geometric's layers that loop in Python, call scipy, or multiply two sparse matrices."""

from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.registry import replaces

_NN = "torch_geometric.nn."


@dataclass
class _Matrix:
    """Stands in for a sparse matrix. Its entries are in the order of rows, then columns, and none repeats."""

    index: Tensor
    value: Tensor
    shape: tuple[Any, Any]

    @staticmethod
    def of(index: Tensor, value: Tensor | None, size: tuple[Any, Any]) -> "_Matrix":
        width = index.new_full((), size[1]).clamp(min=1)
        cells, inverse = torch.unique(index[0] * width + index[1], return_inverse=True)
        if value is None:
            sums = torch.ones(cells.shape, device=cells.device)
        else:
            sums = value.new_zeros(cells.shape).index_add(0, inverse, value)
        return _Matrix(torch.stack([cells // width, cells % width]), sums, size)

    def __matmul__(self, other: "_Matrix") -> "_Matrix":
        """Each entry meets the entries of one row of ``other``."""
        rows, inner = other.index[0], self.index[1]
        lengths = rows.new_zeros(other.shape[0]).index_add(0, rows, torch.ones_like(rows))
        met = lengths[inner]
        left = torch.repeat_interleave(met)
        shift = (lengths.cumsum(0) - lengths)[inner] - (met.cumsum(0) - met)
        right = torch.arange(left.shape[0], device=left.device) + shift[left]
        index = torch.stack([self.index[0][left], other.index[1][right]])
        return _Matrix.of(index, self.value[left] * other.value[right], (self.shape[0], other.shape[1]))

    def t(self) -> "_Matrix":
        return _Matrix.of(self.index.flip(0), self.value, (self.shape[1], self.shape[0]))

    def index_select(self, dim: int, chosen: Tensor) -> "_Matrix":
        """Of distinct columns."""
        places = torch.arange(chosen.shape[0], device=chosen.device)
        columns = chosen.new_full((self.shape[dim],), -1).scatter(0, chosen, places)[self.index[dim]]
        kept = columns >= 0
        index = torch.stack([self.index[0], columns])[:, kept]
        return _Matrix.of(index, self.value[kept], (self.shape[0], chosen.shape[0]))

    def size(self, dim: int) -> Any:
        return self.shape[dim]

    def indices(self) -> Tensor:
        return self.index

    def values(self) -> Tensor:
        return self.value

    def to_sparse_csr(self) -> "_Matrix":
        return self

    to_sparse_coo = to_sparse_csr


@replaces(_NN + "models.graph_unet:GraphUNet.augment_adj", _NN + "pool.asap:ASAPooling.forward")
def _with_matrices(original: Any, *args: Any, **kwargs: Any) -> Any:
    space = original.__globals__
    ours = {"to_torch_csr_tensor": _Matrix.of, "to_torch_coo_tensor": _Matrix.of}
    with mock.patch.dict(space, ours, to_edge_index=lambda matrix: (matrix.index, matrix.value)):
        return original(*args, **kwargs)


def _least(start: Tensor, ends: Tensor, values: Tensor) -> Tensor:
    """For each node, the least of ``start`` and of the values of its edges."""
    for end in ends[0], ends[1]:
        start = start.scatter_reduce(0, end, values, "amin")
    return start


@replaces(_NN + "pool.edge_pool:EdgePooling._merge_edges")
def _merge_edges(
    original: Any, _: Any, x: Tensor, edge_index: Tensor, batch: Tensor, edge_score: Tensor
) -> Any:
    """Taking at once each edge that is the best at both its ends gives what the greedy walk gives."""

    def take(is_open: Tensor, taken: Tensor, ends: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        rank, never = torch.arange(is_open.shape[0], device=ends.device), torch.iinfo(nodes.dtype).max
        best = _least(torch.full_like(nodes, never), ends, rank.masked_fill(~is_open, never))
        now = (best[ends[0]] == rank) & (best[ends[1]] == rank)
        is_free = _least(torch.ones_like(nodes), ends, (~now).long()).bool()
        return is_open & is_free[ends[0]] & is_free[ends[1]], taken | now

    order = edge_score.argsort(descending=True)
    ends, none = edge_index[:, order], torch.zeros_like(order, dtype=torch.bool)
    _, taken = internals.while_loop(lambda is_open, *_: is_open.any(), take, (~none, none), (ends, batch))
    pairs = ends[:, taken]
    numbers = torch.arange(pairs.shape[1], device=x.device)
    cluster = torch.full_like(batch, -1).scatter(0, pairs[0], numbers).scatter(0, pairs[1], numbers)
    is_alone = cluster < 0
    cluster = torch.where(is_alone, is_alone.cumsum(0) + (pairs.shape[1] - 1), cluster)
    scores = torch.cat([edge_score[order][taken], torch.ones_like(cluster, dtype=x.dtype)[is_alone]])
    count, space = scores.shape[0], original.__globals__
    return (
        x.new_zeros(count, *x.shape[1:]).index_add(0, cluster, x) * scores[:, None],
        space["coalesce"](cluster[edge_index], num_nodes=count),
        batch.new_zeros(count).scatter(0, cluster, batch),
        space["UnpoolInfo"](edge_index, cluster, batch, scores),
    )


def _components(graph: tuple[Tensor, Any], **_: Any) -> tuple[None, Tensor]:
    """The weakly connected components, numbered by their first nodes as in scipy."""

    def spread(label: Tensor, ends: Tensor) -> tuple[Tensor]:
        label = _least(label, label[ends], torch.minimum(label[ends[0]], label[ends[1]]))
        return (label[label],)

    def is_unsettled(label: Tensor, ends: Tensor) -> Tensor:
        return (label[ends[0]] != label[ends[1]]).any() | (label[label] != label).any()

    nodes = torch.arange(graph[1], device=graph[0].device)
    (label,) = internals.while_loop(is_unsettled, spread, (nodes,), (graph[0],))
    return None, ((label == nodes).cumsum(0) - 1)[label]


@replaces(_NN + "pool.cluster_pool:ClusterPooling._merge_edges")
def _without_scipy(original: Any, *args: Any) -> Any:
    with (
        mock.patch.dict(
            original.__globals__, to_scipy_sparse_matrix=lambda index, num_nodes: (index, num_nodes)
        ),
        mock.patch("scipy.sparse.csgraph.connected_components", _components),
    ):
        return original(*args)


@replaces(_NN + "aggr.lcm:LCMAggregation.forward")
def _lcm(_: Any, layer: Any, x: Tensor, *args: Any, max_num_elements: Any = None, **kwargs: Any) -> Tensor:
    """The depth of the tree varies. Each level leaves a pair's result in the place of its left member."""

    def level(x: Tensor, step: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        places = torch.arange(x.shape[0], device=x.device)
        left = places[(places % (2 * step) == 0) & (places + step < x.shape[0])]
        a, b = (x[side].flatten(0, 1) for side in (left, left + step))
        merged = (torch.gru_cell(a, b, *weights) + torch.gru_cell(b, a, *weights)) / 2
        return x.index_put((left,), merged.view(left.shape[0], *x.shape[1:])), 2 * step

    x = layer.lin(x).relu() if layer.project else x
    x = layer.to_dense_batch(x, *args, max_num_elements=max_num_elements, **kwargs)[0].transpose(0, 1)
    cell, one = layer.gru_cell, x.new_ones((), dtype=torch.long)
    weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
    x, _ = internals.while_loop(lambda x, step, *_: step < x.shape[0], level, (x.contiguous(), one), weights)
    return x[0]
