"""An export is right at every size that it accepts, and names what it assumed at the others."""

import math
import re
import warnings

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
from torch import nn
from torch.export import Dim

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.runners import session
from tests.torch.exporting import Function, assert_matches, check_export, count_ops, to_array

T, R = torch.tensor, torch.randn
pytestmark = pytest.mark.slow


def free(*tensors):
    return (tuple(dict.fromkeys(range(tensor.ndim), Dim.AUTO) for tensor in tensors),)


def exported(module, example, names="xyzuv", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = st.export(
            module, example, verbose=False, input_names=list(names[: len(example)]), **options
        )
    return program.model_proto


def assert_refuses(model, batch, assumption):
    feeds = {value.name: to_array(x) for value, x in zip(model.graph.input, batch, strict=True)}
    with pytest.raises(segops.InvalidInputError, match=f"assumes that {re.escape(assumption)}"):
        session(model).run(None, feeds)


def pools(x, like):
    rank = like.ndim
    mean, maximum = (getattr(F, f"adaptive_{kind}_pool{rank}d") for kind in ("avg", "max"))
    layers = [getattr(nn, f"Adaptive{kind}Pool{rank}d") for kind in ("Avg", "Max")]
    partial = (None, 3, 1)[:rank] if rank > 1 else 3
    return [
        mean(x, 4),
        mean(x, 1),
        mean(x[0], like.shape),
        maximum(x, 4, return_indices=True),
        maximum(x, 1, True),
        maximum(x[0], like.shape),
        *(layer(partial)(x) for layer in layers),
        F.interpolate(x, like.shape, mode="area"),
        F.interpolate(x, scale_factor=0.7, mode="area"),
    ]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.exhaustive
def test_adaptive_pools(rank):
    sizes = [
        ((16, 8, 4), (4, 2, 2)),
        ((10, 7, 5), (3, 9, 1)),
        ((3, 2, 2), (7, 1, 5)),
        ((90, 4, 3), (1, 4, 2)),
    ]
    batches = [(R(2, 3, *a[:rank]).round(), R(b[:rank])) for a, b in sizes]
    batches[1][0][0, 0, 4], batches[1][0][0, 1] = torch.nan, -torch.inf
    check_export(pools, *batches, dynamic_shapes=free(*batches[0]))


@pytest.mark.exhaustive
def test_resizing_rounds_as_torch_does():
    def resized(x):
        modes = [("nearest", None), ("nearest-exact", None), ("bilinear", False), ("bilinear", True)]
        targets = [{"scale_factor": 0.3}, {"scale_factor": 0.7}, {"scale_factor": 1.1}, {"size": (2, 14)}]
        return [F.interpolate(x, mode=m, align_corners=c, **to) for m, c in modes for to in targets]

    module = Function(resized)
    model = exported(module, (R(2, 2, 12, 16),), dynamic_shapes=(({3: Dim.AUTO},),))
    assert_matches(model, module, *((R(2, 2, 12, n).cumsum(3) / n,) for n in (10, 17, 26, 50, 90)))
    assert_refuses(model, (R(2, 2, 12, 8),), "x.shape[3] >= 10")


def test_arithmetic_on_sizes():
    def computed(x):
        n = x.shape[0]
        sizes = -(-n // 4), math.floor(n * 0.7), math.ceil(n * 1.1), round(n / 2), max(n, 1), min(1, n)
        padded, rolled = F.pad(x, (0, -n % 4)), x.roll(7, 0)
        return *map(x.new_ones, sizes), x * ((n - 20) // 3), padded, rolled, x[:, None].roll(-9)

    check_export(computed, *((R(n),) for n in (16, 0, 1, 5, 50, 90)))


def test_chunks_and_a_branch_on_a_ratio():
    module = Function(lambda x, y: x.chunk(3)[-1] if y.shape[0] / x.shape[0] < 1.5 else y)
    model = exported(module, (R(9), R(3)))
    assert_matches(model, module, (R(5), R(7)), (R(31), R(0)))
    assert_refuses(model, (R(6), R(9)), "y.shape[0] / x.shape[0] < 1.5")
    assert_refuses(model, (R(4), R(1)), "x.shape[0] > 2*")


def test_a_branch_where_torch_falls_back_on_dynamo():
    def sums(x, index):
        y = x.new_zeros(int(index.max()) + 1).index_add(0, index, torch.from_numpy(x.numpy() * 2))
        return y if x.shape[0] % 2 else -y

    model = exported(Function(sums), (R(3), T([0, 1, 1])))
    assert_refuses(model, (R(2), T([0, 3])), "y.shape[0] % 2 != 0, as when test_torch_sizes.py:")


def test_pools_of_an_exported_program():
    module = Function(lambda x: (F.adaptive_avg_pool1d(x, 4), F.adaptive_max_pool2d(x, (1, 4))))
    program = torch.export.export(module, (R(2, 2, 16),), dynamic_shapes=(({2: Dim.AUTO},),))
    assert_matches(st.export(program, verbose=False).model_proto, module, (R(2, 2, 10),))


def test_static_and_global_pools_stay_standard():
    def static(x):
        return (
            F.adaptive_avg_pool2d(x, 2),
            F.adaptive_avg_pool3d(x, (1, 2, 2)),
            F.adaptive_max_pool2d(x, (4, 1)),
            F.adaptive_avg_pool2d(x, 1),
        )

    ops = check_export(static, (R(1, 3, 8, 8),), (R(5, 3, 8, 8),))
    assert ops == {"AveragePool": 2, "MaxPool": 1, "ReduceMean": 1, "Unsqueeze": 1, "Squeeze": 1}


def test_static_pools_that_do_not_divide():
    check_export(pools, (R(2, 3, 5, 7, 9), R(2, 3, 4)), (R(1, 3, 5, 7, 9), R(4, 2, 4)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dynamic_shapes": ({0: Dim("b"), 1: Dim("n")}, {0: "rows"})},
        {"dynamic_axes": {"i": [0, 1], "x": [0]}, "input_names": ["i", "x"]},
    ],
)
def test_an_example_of_size_one(options):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.bag, self.linear = nn.EmbeddingBag(9, 4), nn.Linear(1, 2)

        def forward(self, ids, x):
            return self.bag(ids), self.linear(x)

    check_export(Model(), (T([[3]]), R(1, 1)), (torch.randint(9, (3, 5)), R(4, 1)), **options)


@pytest.mark.parametrize("size", [0, 1])
def test_an_example_with_one_edge_or_none(size):
    module = Function(lambda conv, x, edges: conv(x, edges), gnn.GCNConv(1, 2))
    example = R(size, 1), torch.zeros(2, size, dtype=torch.int64)
    check_export(module, example, (R(5, 1), torch.randint(5, (2, 9))))


def test_a_one_that_the_model_squeezes_stays():
    module = Function(lambda table, ids: table(ids.squeeze(1)).sum(1), nn.Embedding(9, 4))
    check_export(module, (T([[3]]),), (T([[1], [2], [5]]),))


def test_branches_are_checked():
    def branches(x, y, z):
        n = x.shape[0]
        result = x + 1 if y.shape[1] > n else x - 1
        result = result * 2 if n % 2 else result
        result = result.cumsum(0) if n < 20 else result
        return result + (z.sum() if z.shape[0] == n else y.sum())

    def batch(n, m, k):
        return R(n), torch.ones(2, m, dtype=torch.int64), R(k)

    module = Function(branches)
    model = exported(module, batch(5, 8, 5))
    assert_matches(model, module, batch(1, 2, 1), batch(19, 30, 19))
    line = branches.__code__.co_firstlineno + 2
    assert_refuses(model, batch(5, 5, 5), f"y.shape[1] > x.shape[0], as when test_torch_sizes.py:{line} ")
    assert_refuses(model, batch(4, 8, 4), "x.shape[0] % 2 != 0")
    assert_refuses(model, batch(21, 30, 21), "x.shape[0] < 20")
    assert_refuses(model, batch(5, 8, 1), "z.shape[0] == x.shape[0]")
    assert_refuses(segops.optimize(model), batch(5, 8, 1), "z.shape[0] == x.shape[0]")


@pytest.mark.exhaustive
def test_branches_on_small_sizes():
    def branches(x, y, z, u, v):
        edges = torch.cat([u[u > 0], u])
        return (
            x.sum() if x.numel() else x.new_ones(()),
            y if y.shape[0] == 1 else y - y.mean(),
            z.sum() if z.shape[0] > 0 else z.new_zeros(()),
            edges.sum() if edges.numel() > 0 else u.new_ones(()),
            v.sum() / max(v.shape[0], 1),
        )

    module = Function(branches)
    model = exported(module, (R(3), torch.zeros(4), R(5), R(6), R(7)))
    assert_matches(model, module, (R(1), R(0), R(1), R(1), R(0)), (R(0), R(1), R(2), R(2), R(2)))
    assert_refuses(model, (R(2), R(2), R(2), R(0), R(2)), "u.shape[0] > 0")


@pytest.mark.exhaustive
def test_branches_whose_sides_agree_on_the_example():
    def branches(x, y, z, u, v):
        return (
            x if x.shape[0] == 1 else x.relu(),
            y.clamp(max=10) if y.shape[0] > 1 else y,
            (z.sum() + u.sum()) * (2 if z.shape[0] == 1 and u.shape[0] > 5 else 1),
            v.sum() if not torch.compiler.is_exporting() and v.numel() == 0 else v.abs().sum(),
        )

    module = Function(branches)
    model = exported(module, (torch.rand(4), R(5), R(6), R(3), R(7)))
    assert_matches(model, module, (-torch.ones(2), T([50.0, 1.0]), R(2), R(5), R(0)))
    assert_matches(model, module, (T([-1.0]), T([50.0]), R(1), R(3), R(2)))
    assert_refuses(model, (R(2), R(2), R(1), R(7), R(2)), "u.shape[0] <= 5")


def test_a_librarys_branch_is_tried_on_signed_and_large_values(monkeypatch):
    def branches(x, y, z):
        return (
            x if x.shape[0] == 1 else x.relu(),
            y.clamp(-6, 6) if y.shape[0] > 1 else y,
            z.sum() if z.shape[0] > 0 else z.new_zeros(()),
        )

    monkeypatch.setattr("onnx_segops.torch.internals._KNOWN_LIBRARIES", (__package__,))
    module = Function(branches)
    model = exported(module, (torch.rand(4, 8), torch.rand(5, 8), R(6)))
    assert_matches(model, module, (R(2, 8), R(2, 8), R(0)))
    assert_refuses(model, (R(1, 8), R(2, 8), R(2)), "x.shape[0] != 1")
    assert_refuses(model, (R(2, 8), R(1, 8), R(2)), "y.shape[0] > 1")


def test_numbers_and_bounds_that_the_trace_kept():
    def kept(x, y, z, u, v):
        steps = math.prod(x[4 * k] for k in range(x.shape[0] // 4))
        return steps, y * 2, -z if z.shape[0] % 2 else z, (u + v).sum() / v.shape[0] / u.shape[0] ** 2

    shapes = ({0: Dim.AUTO}, {0: Dim("n", max=9)}, {0: 2 * Dim("half")}, {0: Dim.AUTO}, {0: Dim.AUTO})
    module = Function(kept)
    model = exported(module, (R(9), R(3), R(4), R(3), R(3)), dynamic_shapes=(shapes,))
    assert_matches(model, module, (R(11), R(9), R(6), R(5), R(5)))
    assert_refuses(model, (R(12), R(3), R(4), R(3), R(3)), "(x.shape[0]//4) == 2")
    assert_refuses(model, (R(9), R(10), R(4), R(3), R(3)), "y.shape[0] <= 9")
    assert_refuses(model, (R(9), R(3), R(5), R(3), R(3)), "z.shape[0] % 2 == 0")
    assert_refuses(model, (R(9), R(3), R(4), R(3), R(1)), "v.shape[0] == u.shape[0]")


def test_a_branch_of_an_exported_program_on_an_input_that_is_not_read():
    module, example = Function(lambda x, y: x + 1 if y.shape[0] % 3 else x), (R(2), R(4))
    program = torch.export.export(module, example, dynamic_shapes=free(*example))
    model = st.export(program, input_names=["x", "y"], output_names=["out"], verbose=False).model_proto
    assert [value.name for value in model.graph.output] == ["out"]
    assert_matches(model, module, (R(3), R(5)))
    assert_refuses(model, (R(3), R(6)), "y.shape[0] % 3 != 0")


def test_an_example_that_is_the_special_case():
    module = Function(lambda x: x if x.shape[0] == 1 else x - x.mean(0))
    check_export(module, (R(1, 3),), (R(2, 3),), (R(5, 3),))


def test_inputs_that_no_output_depends_on(tmp_path):
    module = Function(lambda conv, x, e, y: conv(x, e) * y.shape[0], gnn.GCNConv(2, 2, cached=True))
    example, path = (R(3, 2), T([[0, 1], [1, 2]]), R(4)), tmp_path / "cached.onnx"
    module(*example)
    with pytest.warns(UserWarning, match="no output depends on the values of edges, y\\."):
        st.export(module, example, path, input_names=["x", "edges", "y"], verbose=False)


class Scaled(nn.Module):
    """Counts its calls, and takes a side that no trace sees."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", T(0))
        self.eval()

    def forward(self, x, power, *, scale, shift):
        if not torch.compiler.is_exporting():
            self.calls += 1
            self.last = x
            x = x.clamp(max=100)
        return x**power * scale + shift


def test_check_inputs(tmp_path):
    module, path = Scaled(), tmp_path / "scaled.onnx"
    example = R(3, 2), 2, {"scale": R(()), "shift": R(())}
    good = R(5, 2), 2, {"shift": T(1.0), "scale": T(3.0)}
    wrong = T([[1.0, 200.0]]), *good[1:]
    with pytest.raises(segops.InvalidModelError, match=r"check_inputs\[1\]: 1 of 2 .* at \[0, 1\]: 120001,"):
        st.export(module, example, path, check_inputs=[good, wrong], verbose=False)
    assert not list(tmp_path.iterdir())
    assert module.calls == 0 and not hasattr(module, "last")
    with pytest.raises(segops.InvalidInputError, match=r"check_inputs\[0\] does not have the example's"):
        st.export(module, example, check_inputs=[R(3, 2)])


def test_check_inputs_that_pass_or_are_refused(tmp_path):
    module, path = Function(lambda x: x + 1 if x.shape[0] % 2 else x), tmp_path / "odd.onnx"
    with pytest.raises(segops.InvalidModelError, match=r"refuses check_inputs\[0\]: .*assumes that"):
        st.export(module, R(3), path, check_inputs=[R(4)], verbose=False)
    program = st.export(module, R(3), path, check_inputs=[R(5), (R(1),)], verbose=False)
    assert path.exists() and count_ops(program.model_proto)["Add"]
    with pytest.raises(segops.InvalidModelError, match="differs from eager on the example"):
        st.export(Scaled(), (T([200.0, 1.0]), 1, {"scale": T(1.0), "shift": T(0.0)}), check_inputs=[])


def test_a_branch_on_an_input_whose_name_starts_with_u():
    model = exported(Function(lambda users: users if len(users) > 5 else -users), (R(3),), names=["users"])
    assert_refuses(model, (R(7),), "users.shape[0] <= 5")
