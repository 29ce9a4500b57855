"""Exports of sparse and grouped products."""

import pytest
import torch
import torch.nn.functional as F

import onnx_segops.torch as st
from tests.torch.exporting import Function, check_export

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*[sS]parse")]


def graph(nodes, edges):
    """Some entries repeat."""
    return torch.randn(nodes, 4), torch.randint(nodes, (2, edges)), torch.randn(edges)


def test_matrices_that_the_model_builds():
    def forward(x, index, values):
        n = x.shape[0]
        a = torch.sparse_coo_tensor(index, values, (n, n))
        csr, merged = a.to_sparse_csr(), a.coalesce()
        rebuilt = torch.sparse_csr_tensor(csr.crow_indices(), csr.col_indices(), csr.values(), a.shape)
        batch = torch.sparse_coo_tensor(torch.cat([index[:1] % 2, index]), values, (2, n, n))
        whole = torch.sparse_coo_tensor(index, (values * 3).long(), (n, n))
        return (
            torch.sparse.mm(a, x),
            a.t() @ x,
            x.t() @ a,
            torch.mv(a, x[:, 0]),
            torch.addmm(x, a * 2 + a.t(), x, beta=0.5, alpha=2),
            torch.spmm(rebuilt, x),
            torch.sparse.mm(csr, x, "amax"),
            torch.sparse.mm(rebuilt, x, "mean"),
            torch.mm(torch.sparse.softmax(a, 1), x),
            torch.sparse.FloatTensor(index, values, torch.Size([n, n])).mm(x),
            torch.bmm(batch, torch.stack([x, -x])),
            whole @ x.long(),
            (a * x[:, :1]).to_dense(),
            torch.sparse.sum(a, 1).to_dense(),
            x.relu().to_sparse() @ x.new_ones(4, 2),
            merged.indices(),
            merged.abs().values(),
        )

    counts = check_export(forward, graph(5, 9), graph(3, 30), graph(1, 1), graph(4, 0))
    assert not counts["MatMul"] and not counts["Gemm"]


def test_steps_in_place():
    def forward(x, index, values):
        shape, y, own = (x.shape[0],) * 2, x.clone(), values.clone()
        a = torch.sparse_coo_tensor(index, own, shape)
        flipped, merged = a.t(), a.coalesce()
        a.div_(4)
        a.mul_(2)
        y.addmm_(a, x)
        merged.values().clamp_(min=0)
        merged *= 3
        return y, own, flipped @ x, merged @ x, a.t_() @ x, a @ x

    check_export(forward, graph(5, 9), graph(3, 30), graph(4, 0))


class Constants(torch.nn.Module):
    def __init__(self):
        super().__init__()
        _, index, values = graph(6, 14)
        matrix = torch.sparse_coo_tensor(index, values, (6, 6))
        self.register_buffer("coo", matrix)
        self.csr, self.several = matrix.to_sparse_csr(), [matrix.t()]
        self.weight = torch.nn.Parameter(matrix.coalesce())
        self.dense = torch.nn.Linear(6, 3)

    def forward(self, x):
        y = x.t()
        return (
            torch.sparse.mm(self.coo, torch.sparse.mm(self.coo.to(x.device), y)),
            self.csr @ y,
            x @ self.coo,
            torch.sparse.mm(self.coo, self.several[0]) @ y / torch.sparse.sum(self.coo),
            F.linear(x, self.weight) + x[0],
            self.dense(self.csr),
        )


def test_constant_matrices_are_grouped_in_advance():
    module = Constants()
    counts = check_export(module, (torch.randn(3, 6),), (torch.randn(5, 6),), (torch.randn(1, 6),))
    assert counts["segops.EmbeddingBag"] and not counts["segops.GatherScatterReduce"]
    assert list(module.state_dict())[:2] == ["weight", "coo"]


@pytest.mark.exhaustive
def test_convolutions_of_a_sparse_adjacency():
    geometric = pytest.importorskip("torch_geometric")
    layers, as_csr = (
        (geometric.nn.GCNConv(4, 3), geometric.nn.SAGEConv(4, 3)),
        geometric.utils.to_torch_csr_tensor,
    )
    x, edges, _ = graph(6, 14)
    constants = as_csr(edges, size=6), geometric.utils.to_torch_coo_tensor(edges, size=6)
    fixed = Function(lambda gcn, sage, x: [layer(x, a) for layer in (gcn, sage) for a in constants], *layers)
    check_export(fixed, (x,), dynamic_shapes={})
    built = Function(lambda gcn, sage, x, edges: sage(x, as_csr(edges, size=x.shape[0])), *layers)
    check_export(built, (x, edges), graph(9, 40)[:2], graph(3, 0)[:2])


@pytest.mark.parametrize(
    ("forward", "advice"),
    [
        (lambda x: x.to_sparse(), "Return its indices"),
        (lambda x: (x.to_sparse() @ x.to_sparse()).to_dense(), r"Write a @ \(b @ x\)"),
        (lambda x: x.to_sparse().asin().to_dense(), "asin does not export on a sparse tensor"),
    ],
)
def test_what_does_not_export_says_what_to_write(forward, advice):
    with pytest.raises(torch.onnx.OnnxExporterError, match=advice):
        st.export(Function(forward), (torch.eye(3),), verbose=False)


def test_a_sparse_input_is_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match="Pass its indices and values"):
        st.export(Function(torch.sparse.mm), (torch.eye(3).to_sparse(), torch.eye(3)), verbose=False)


class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = torch.nn.Linear(8, 4)
        self.up, self.down = (
            torch.nn.Parameter(torch.randn(4, 8, 12)),
            torch.nn.Parameter(torch.randn(4, 8, 12)),
        )

    def forward(self, x):
        choice, order = self.gate(x).argmax(1).sort()
        ends = torch.histc(choice.float(), 4, 0, 3).cumsum(0, dtype=torch.int32)
        hidden = torch._grouped_mm(x[order], self.up, ends)
        result = F.grouped_mm(hidden.relu(), self.down.transpose(1, 2), offs=ends)
        by_columns = torch._grouped_mm(self.down, hidden.t(), ends)
        return (
            torch.empty_like(x).index_copy(0, order, result),
            by_columns.sum(1),
            torch._grouped_mm(result.t(), hidden, ends),
        )


def test_grouped_mm():
    counts = check_export(Experts(), (torch.randn(12, 8),), (torch.randn(2, 8),), (torch.randn(40, 8),))
    assert counts["segops.SegmentMatMul"] == 3


def test_layers_with_a_matrix_per_type():
    nn = pytest.importorskip("torch_geometric.nn")
    layers = [
        nn.RGCNConv(4, 6, 3),
        nn.RGCNConv(4, 6, 3, num_blocks=2, aggr="max", flow="target_to_source"),
        nn.FastRGCNConv(4, 6, 3, num_bases=2, aggr="add", root_weight=False),
        nn.RGCNConv(20, 6, 3),
        nn.HeteroLinear(4, 5, 4),
    ]

    def forward(plain, blocks, fast, featureless, linear, x, edges, types, node_types):
        return (
            plain(x, edges, types),
            blocks((x, -x), edges, types),
            fast(x, edges, types),
            featureless(node_types * 3, edges, types),
            linear(x, node_types),
        )

    def batch(nodes, edges):
        return *graph(nodes, edges)[:2], torch.randint(3, (edges,)), torch.randint(4, (nodes,))

    counts = check_export(Function(forward, *layers), batch(6, 15), batch(9, 70), batch(2, 1), batch(3, 0))
    assert counts["segops.SegmentMatMul"] == 5 and not counts["NonZero"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["Mixtral", "Qwen3Moe"])
def test_experts_of_transformers(name):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "moe_intermediate_size": 8, "vocab_size": 50}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = getattr(transformers, f"{name}Config")(**sizes, **heads, initializer_range=0.3)
    block = getattr(transformers, f"{name}Model")(config).layers[0].mlp
    batches = [(torch.randn(*shape, 16),) for shape in ((2, 5), (1, 1), (3, 20))]
    assert check_export(block, *batches)["segops.SegmentMatMul"] == 2
