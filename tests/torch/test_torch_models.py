"""Whole models, unmodified, and the recipes for those that torch cannot trace."""

import pytest
import torch
import torch_geometric.nn as gnn
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.utils import softmax, to_dense_batch

import onnx_segops.torch as st
from onnx_segops import InvalidModelError
from tests.torch.exporting import Function, assert_matches, check_export

pytestmark = pytest.mark.slow
WIDTH = 8
LENGTHS = [[2, 1, 3], [0, 4, 0, 1, 6], [1]]

CONVOLUTIONS = {
    "gcn": lambda: gnn.GCNConv(WIDTH, WIDTH),
    "sage_mean": lambda: gnn.SAGEConv(WIDTH, WIDTH),
    "sage_max": lambda: gnn.SAGEConv(WIDTH, WIDTH, aggr="max"),
    "gat": lambda: gnn.GATConv(WIDTH, WIDTH // 2, heads=2),
    "gat_without_loops": lambda: gnn.GATConv(WIDTH, WIDTH // 2, heads=2, add_self_loops=False),
    "gin": lambda: gnn.GINConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU())),
}


def graph(nodes, edges):
    """The last node has no edge."""
    return torch.randn(nodes, WIDTH), torch.randint(max(nodes - 1, 1), (2, edges))


def ragged(lengths):
    """Rows, and the segment of each."""
    return torch.randn(sum(lengths), WIDTH), torch.repeat_interleave(torch.tensor(lengths))


def assert_no_standard_scatter(ops):
    assert not (ops["ScatterElements"] or ops["Loop"]), ops


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_two_convolutions(kind):
    module = Function(
        lambda a, b, x, edges: b(a(x, edges).relu(), edges), *(CONVOLUTIONS[kind]() for _ in "ab")
    )
    ops = check_export(module, graph(7, 23), graph(40, 30), graph(3, 0), graph(1, 1), graph(0, 0))
    assert ops["segops.GroupEdges"] == 1 and ops["segops.MessagePassing"] >= 2
    assert not ops["segops.ScatterSoftmax"]
    assert_no_standard_scatter(ops)


def test_keeping_to_version_1():
    module = Function(lambda conv, x, edges: conv(x, edges), CONVOLUTIONS["gat"]())
    ops = check_export(module, graph(7, 23), graph(3, 0), domain_version=1)
    assert {op: count for op, count in ops.items() if op.startswith("segops.")} == {
        "segops.GatherScatterReduce": 1,
        "segops.ScatterSoftmax": 1,
    }
    with pytest.raises(InvalidModelError, match="version 2, so it cannot keep to 1"):
        check_export(torch.searchsorted, (torch.arange(4.0), torch.rand(3)), domain_version=1)


def test_gat_with_named_sizes():
    module = Function(lambda conv, x, edges: conv(x, edges), CONVOLUTIONS["gat"]())
    shapes = (({0: torch.export.Dim("nodes")}, {1: torch.export.Dim("edges")}),)
    check_export(module, graph(7, 23), graph(2, 0), dynamic_shapes=shapes)


def pools(x, batch, size=None):
    return [pool(x, batch, size) for pool in (gnn.global_add_pool, gnn.global_mean_pool, gnn.global_max_pool)]


def test_pools_with_a_given_number_of_graphs():
    batches = [(*ragged(n), torch.randn(len(n), 1)) for n in [*LENGTHS, [2, 0, 0], [0, 0]]]
    ops = check_export(lambda x, batch, y: pools(x, batch, y.shape[0]), *batches)
    assert (ops["segops.GroupEdges"], ops["segops.MessagePassing"], ops["Div"]) == (1, 1, 0)


def test_a_graph_classifier_that_counts_its_graphs():
    module = Function(lambda conv, x, edges, batch: pools(conv(x, edges), batch), CONVOLUTIONS["gat"]())
    batches = [(*graph(sum(n), 2 * sum(n) + 1), ragged(n)[1]) for n in LENGTHS]
    assert_no_standard_scatter(check_export(module, *batches))


def test_aggregations_by_ptr():
    def by_ptr(x, ptr):
        return gnn.MeanAggregation()(x, ptr=ptr), gnn.MaxAggregation()(x, ptr=ptr), softmax(x, ptr=ptr)

    check_export(by_ptr, *((ragged(n)[0], torch.tensor([0, *n]).cumsum(0)) for n in LENGTHS))


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(20, WIDTH, mode=m) for m in ("sum", "mean", "max", "sum"))
        self.bottom = nn.Sequential(nn.Linear(13, WIDTH), nn.ReLU())
        self.top = nn.Linear(WIDTH + 10, 1)

    def forward(self, dense, ids, offsets, weights):
        x = self.bottom(dense)
        pooled = map(nn.EmbeddingBag.__call__, self.bags, ids, offsets, [None, None, None, weights])
        features = torch.stack([x, *pooled], 1)
        rows, columns = torch.tril_indices(5, 5, -1)
        pairs = (features @ features.transpose(1, 2))[:, rows, columns]
        return self.top(torch.cat([x, pairs], 1)).sigmoid()


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_dlrm(dtype):
    def batch(lengths):
        ids = [torch.randint(20, (sum(lengths),), dtype=dtype) for _ in range(4)]
        offsets = torch.tensor([0, *lengths[:-1]]).cumsum(0).to(dtype)
        return torch.randn(len(lengths), 13), ids, [offsets] * 4, torch.randn(sum(lengths))

    other = batch([3, 1, 2])
    other[2][1] = torch.tensor([0, 0, 5], dtype=dtype)  # One tensor stood for four inputs in the example.
    ops = check_export(Dlrm(), *map(batch, [*LENGTHS, [0, 0]]), other)
    assert (ops["segops.EmbeddingBags"], ops["segops.EmbeddingBag"], ops["Loop"]) == (1, 0, 0)


def test_sums_by_lengths():
    def sums(x, lengths):
        ids = torch.arange(lengths.shape[0]).repeat_interleave(lengths)
        return x.new_zeros(lengths.shape[0], WIDTH).index_add(0, ids, x)

    ops = check_export(sums, *((ragged(n)[0], torch.tensor(n)) for n in [*LENGTHS, [0, 0]]))
    assert ops == {"segops.SegmentReduce": 1}


def attend(score, history, mask, query):
    """DIN's attention over a padded history."""
    scores = score(history * query[:, None]).squeeze(-1).masked_fill(~mask, -1e9)
    return (scores.softmax(1)[..., None] * history).sum(1)


def test_the_recipe_for_pad_sequence():
    def original(score, x, lengths, query):
        history = pad_sequence(x.split(lengths.tolist()), batch_first=True)
        return attend(score, history, torch.arange(history.shape[1]) < lengths[:, None], query)

    def recipe(score, x, lengths, query):
        return attend(score, *st.pack_segments(lengths, x), query)

    score = nn.Linear(WIDTH, 1)
    batches = [(ragged(n)[0], torch.tensor(n), torch.randn(len(n), WIDTH)) for n in LENGTHS]
    model = st.export(Function(recipe, score), batches[0], verbose=False).model_proto
    assert_matches(model, Function(original, score), *batches)


def test_the_recipe_for_to_dense_batch():
    batches = [ragged(n) for n in LENGTHS]
    recipe = Function(lambda x, batch: st.pack_segments(batch.bincount(), x))
    assert_matches(st.export(recipe, batches[0], verbose=False).model_proto, to_dense_batch, *batches)


def test_to_dense_batch_with_both_sizes():
    check_export(
        lambda x, batch: to_dense_batch(x, batch, batch_size=6, max_num_nodes=4), *map(ragged, LENGTHS)
    )
