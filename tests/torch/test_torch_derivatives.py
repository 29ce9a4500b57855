"""Models that take derivatives in ``forward``."""

import re
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import onnx_segops.torch as st
from tests.torch.exporting import Function, check_export, count_ops

T = torch.tensor


def graph(nodes, edges):
    source = torch.randint(max(nodes, 1), (edges,))
    target = (source + torch.randint(1, max(nodes, 2), (edges,))) % max(nodes, 1)
    return torch.randn(nodes, 3), torch.stack([source, target])


def graphs():
    return graph(5, 7), graph(9, 20), graph(2, 1), graph(4, 0), graph(0, 0)


def segments(*lengths):
    return torch.randn(sum(lengths), 3), T(lengths, dtype=torch.long)


def gradient(energy, x, *others):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(energy(x, *others), x)[0]


def through_our_operators(x, lengths):
    ids = torch.arange(lengths.shape[0]).repeat_interleave(lengths, output_size=x.shape[0])
    results = [
        st.segment_reduce(x, lengths, reduction="max"),
        st.segment_softmax(x, lengths),
        st.scatter_softmax(x, ids),
        st.scatter_reduce(x, ids, lengths.shape[0], reduction="mean"),
        st.unpack_segments(lengths, st.pack_segments(lengths, x)[0].cos()),
        st.gather_scatter_reduce(x, ids * 0, ids, weights=x[:, 0]),
    ]
    return sum(result.sin().sum() for result in results)


def test_transforms_of_torch_func_go_through_our_operators():
    x, lengths = segments(2, 0, 3)

    def energy(x):
        query, point = st.neighbors(x, x, k=2)
        pairs, rest = (x[query] * x[point]).sum(), st.split_by_ref(x, sections=[1, 4])[1].square().sum()
        return through_our_operators(x, lengths) + pairs + rest

    torch.testing.assert_close(torch.func.grad(energy)(x), gradient(energy, x))
    second = torch.func.grad(lambda x: torch.func.grad(energy)(x).square().sum())(x)
    expected = gradient(lambda x: torch.autograd.grad(energy(x), x, create_graph=True)[0].square().sum(), x)
    torch.testing.assert_close(second, expected)


class Rounded(torch.autograd.Function):
    """Its backward is not the derivative of its forward."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Forces(nn.Module):
    """Needs gradients to be on, and ``x`` to require one."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.SiLU(), nn.LayerNorm(4))

    def energy(self, x, edges):
        messages, index = self.layers(x[edges[0]] - x[edges[1]]), edges[1, :, None].expand(-1, 4)
        zeros = x.new_zeros(x.shape[0], 4)
        largest = zeros.scatter_reduce(0, index, messages, "amax", include_self=False)
        return (zeros.scatter_add(0, index, messages)[:, 1:3].sin() * largest[:, -1, None]).sum()

    def forward(self, x, edges):
        pairs = (x[edges[0]] - x[edges[1]]).square().sum()
        (self.energy(x, edges) + Rounded.apply(x).sum()).backward()
        return -torch.autograd.grad(pairs, x)[0], x.grad, torch.func.grad(self.energy)(x.detach(), edges)


@pytest.mark.slow
def test_each_way_to_take_a_gradient():
    module = Forces().eval()
    example, *others = [(x.requires_grad_(), edges) for x, edges in graphs()]
    program = st.export(module, example, check_inputs=others, verbose=False)
    forces = program(T([[0.0, 0, 0], [3, 0, 0]]), T([[0], [1]]))[0]
    assert forces.tolist() == [[6, 0, 0], [-6, 0, 0]]
    assert "ScatterND" not in count_ops(program.model_proto)
    assert all(weight.grad is None for weight in (*module.parameters(), example[0]))


@pytest.mark.exhaustive
def test_gradients_of_our_operators():
    check_export(
        lambda x, lengths: torch.func.grad(through_our_operators)(x, lengths),
        segments(2, 3, 1),
        segments(0, 4, 0, 2, 5),
        segments(0, 0),
        segments(),
    )


@pytest.mark.exhaustive
def test_gradients_of_torchs_segment_operators():
    def energy(x, lengths):
        ids = torch.arange(lengths.shape[0]).repeat_interleave(lengths, output_size=x.shape[0])
        results = [torch.segment_reduce(x, r, lengths=lengths, initial=0.5) for r in ("sum", "mean", "max")]
        starts = lengths.cumsum(0) - lengths
        results.append(F.embedding_bag(ids * 0, x, starts, mode="sum", per_sample_weights=x[:, 1]))
        results.append(x.new_zeros(lengths.shape[0], 3).index_reduce(0, ids, x, "amax", include_self=False))
        return sum(result.sin().sum() for result in results)

    check_export(lambda *inputs: gradient(energy, *inputs), segments(2, 3, 1), segments(0, 4, 0, 2, 5))


@pytest.mark.exhaustive
def test_gradients_over_pairs_that_the_model_finds():
    def energy(x):
        distances = torch.cdist(x, x)
        i, j = ((distances < 1.5) & (distances > 0)).nonzero().unbind(1)
        messages = F.mish(torch.einsum("ea,eb->eab", F.normalize(x[i] - x[j]), x[i]).sum(1))
        attended = F.scaled_dot_product_attention(*[x[None, None]] * 3)
        return x.index_add(0, i, messages).square().sum() + distances.sin().sum() + attended.sum()

    positions = [torch.randn(5, 3), torch.randn(20, 3), torch.eye(3) * 9, torch.randn(0, 3)]
    check_export(lambda x: gradient(energy, x), *[(x,) for x in positions])


@pytest.mark.slow
def test_einsum_takes_an_empty_batch():
    def products(a, b):
        some = b[b[:, 0, 0] > 0]
        pairs = torch.einsum("dca,dba->dcb", a, b), torch.einsum("dca,dba->dcb", some, some)
        return *pairs, torch.einsum("dca,dba->cb", a, b), a.mT

    sizes = ((4, 5), (0, 1), (1, 1), (3, 0))
    ops = check_export(products, *[(torch.randn(n, k, 3), torch.randn(n, 2, 3)) for n, k in sizes])
    assert "Einsum" not in ops


@pytest.mark.exhaustive
def test_an_e3nn_network():
    o3 = pytest.importorskip("e3nn.o3")
    irreps = o3.Irreps.spherical_harmonics(1)

    def energy(x, edges, product, readout):
        harmonics = o3.spherical_harmonics(irreps, x[edges[0]] - x[edges[1]], True)
        nodes = x.new_zeros(x.shape[0], 4).index_add(0, edges[1], harmonics)
        return readout(nodes.index_add(0, edges[1], product(nodes[edges[0]], harmonics))).sin().sum()

    def forward(product, readout, x, edges):
        return energy(x, edges, product, readout), gradient(energy, x, edges, product, readout)

    layers = o3.FullyConnectedTensorProduct(irreps, irreps, irreps), o3.Linear(irreps, "2x0e")
    check_export(Function(forward, *layers), *graphs())


@pytest.mark.slow
def test_the_example_relaxes_a_cluster(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/export_potential.py"))
    example["main"](str(tmp_path / "potential.onnx"))
    rows = re.findall(r"energy +(\S+), largest force (\S+)", capsys.readouterr().out)
    energies, forces = ([float(number) for number in column] for column in zip(*rows, strict=True))
    assert len(rows) == 4 and energies == sorted(energies, reverse=True) and forces[-1] < forces[0] / 10
