"""Sizes and branches that come from data or from Python."""

import argparse
import math
import re
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import onnx_segops as segops
import onnx_segops.torch as st
from tests.torch.exporting import Function, assert_matches, check_export, count_ops
from tests.torch.test_torch_sizes import assert_refuses, exported

T, R = torch.tensor, torch.randn
slow = pytest.mark.slow


@slow
def test_int_len_and_item():
    def sums(x, i):
        assert type(len(x)) is int and isinstance(int(i.max()), int) and not isinstance(x, float)
        sizes = len(x), int(i.max()) + 1, i.max().item() + 2, int(x.shape[0] * 1.5) + 9, i.max() + 1
        scaled = x / math.sqrt(len(x)) * float(x.sum()) + float(len(i)) + int(x.sum()) + int(x.sum() > 2)
        ones = torch.ones(len(x[x > 1]), dtype=int) * int(np.ones(2, int).sum()) + x.to(float).sum()
        return (
            *(x.new_zeros(n + 2).index_add(0, i, x) for n in sizes),
            scaled,
            ones,
            x[: int(i.max())] * 2,
            x.new_ones(int(len(x[x > 0]) * 0.7) + math.ceil(int(i.max()) / 2)),
        )

    check_export(
        sums, (R(6), T([0, 1, 1, 2, 5, 5])), (T([1.0, 2, 4]), T([0, 0, 2])), (T([1.0, 2]), T([0, 3]))
    )
    assert not {"int", "len", "float", "type"} & globals().keys() and math.__spec__


@slow
def test_a_number_from_data_as_a_bound_and_then_as_a_size():
    def trimmed(x, lengths):
        n = int(lengths.max())
        y, mask = x[:, :n], torch.arange(n) < lengths[:, None]
        halves = [x.new_ones(k * 2).view(k, 2) for k in (math.floor(n / 2), math.ceil(n * 0.7), round(n / 2))]
        return y * mask[..., None], x[:, -n:], x[:, n - 1], x.narrow(1, 0, n), halves

    check_export(trimmed, *((R(len(n), t, 2), T(n)) for n, t in [([2, 4], 5), ([1, 0, 7], 7), ([1], 4)]))


@slow
def test_assigning_at_an_index_from_data():
    def assigned(x, i):
        out = x.new_zeros(10, 2)
        out[i[0]], out[i[-1], 1], out[-1 - int(i[0])] = x[0], 5, 2
        out[i.max()] += 1
        return out

    check_export(assigned, *((R(len(i), 2), T(i)) for i in ([0, 1, 2], [3, 9, 9, 4], [1])))


@slow
def test_small_constants_stay():
    check_export(lambda x: ((x.relu() + 1e-15).log(), x / (x.relu() + 1e-9)), (R(9),), (R(20),))


@slow
def test_what_a_trace_holds_as_a_constant_is_reported():
    with pytest.warns(UserWarning, match=r"inputs\[1\]\['rows'\] = 2 as constants.*0-D tensor"):
        st.export(Function(lambda x, size: x[: size["rows"]]), (R(5), {"rows": 2}, {}), verbose=False)
    with pytest.warns(UserWarning, match=r"since test_torch_data.py:\d+, `.*math.sin.*depends on a size"):
        st.export(Function(lambda x: x * math.sin(len(x))), (R(5),), verbose=False)
    with pytest.warns(UserWarning, match="does not reproduce the example: 5 of 5 elements"):
        st.export(Function(lambda x: x * {"5": 2}.get(str(x.shape[0]), 3)), (R(5),), verbose=False)


@pytest.mark.exhaustive
def test_split_by_a_fixed_number_of_lengths():
    def parts(x, lengths):
        a, b, c = x.split(lengths.tolist())
        return a.sum(0), b * len(b), c.flip(0)

    batches = [(R(sum(n), 2), T(n)) for n in ([2, 3, 2], [0, 1, 5], [4, 0, 0], [0, 0, 0])]
    check_export(parts, *batches, dynamic_shapes=(({0: "rows"}, None),))


@pytest.mark.exhaustive
def test_both_sides_of_branches_on_data():
    def branches(linear, x, mask):
        y = linear(x)
        if not mask.all():
            y = linear(y[mask])
            if len(y) == 0:
                return x.new_ones(1, 2), x
        return (y if y.sum().item() > 0 else -y), x

    masks = [[1, 1, 1], [1, 0, 1, 1], [0, 0], [1], [0, 1]]
    batches = [(R(len(m), 2) + shift, T(m).bool()) for m in masks for shift in (9, -9)]
    ops = check_export(Function(branches, nn.Linear(2, 2)), *batches)
    assert ops["If"] == 1


@slow
def test_what_one_side_learns_does_not_decide_the_branch():
    def same(x):
        kept = x[x > 0]
        return kept + x if kept.numel() == x.numel() else -x

    check_export(same, (T([1.0, 2]),), (T([1.0, -2, 3]),), (T([3.0]),), (R(0),))


@slow
def test_what_an_operator_claims_does_not_decide_the_branch():
    def pooled(x):
        kept = x[x > 0]
        return kept.logsumexp(0), -x if len(kept) == 0 else x, x * len(kept[:1])

    check_export(pooled, (T([1.0, -2, 3]),), (T([-1.0, -2]),), (T([3.0]),))


@slow
def test_dense_functions_on_dynamic_sizes():
    def dense(x, i):
        n = len(x)
        pairs = torch.triu_indices(n, n, 1), torch.tril_indices(n, 3, -1), torch.combinations(i)
        medians = x.median(), tuple(x.log().median(1, True)), x.median(0).values, x.amax(), x.amin()
        sizes = torch.tensor(x.shape), x.new_tensor([n]), x / np.sqrt(n), x * divmod(n, 3)[1]
        classes = nn.functional.one_hot(i), nn.functional.one_hot(i, int(i.max()) + 2)
        return pairs, medians, sizes, classes, x.masked_select(i[:, None] > 0), torch.linspace(-1, 2, n)

    check_export(dense, *((R(len(i), 4), T(i)) for i in ([0, 1, 1, 2, 2], [0, 3, 3, 9, 9, 9], [1], [0, 0])))


@slow
def test_sides_that_cannot_be_exported_are_checked():
    def checked(x, i):
        assert (x < 100).all()
        if i.min() < 0:
            raise ValueError("negative")
        for _ in range(int(i.max())):
            x = x * 2
        return x[i] if x.sum() > 0 else x.sum()

    module = Function(checked)
    with pytest.warns(UserWarning) as caught:
        model = st.export(module, (T([1.0, 2, 3]), T([0, 2])), verbose=False).model_proto
    said = [str(warning.message) for warning in caught if "holds only" in str(warning.message)]
    assert len(said) == 2 and "from data is 2" in said[0] and "another number, type or rank" in said[1]
    assert_matches(model, module, (T([1.0, 2, 3, 4]), T([2, 1, 1])))
    assert_refuses(model, (T([1.0, 2, 300]), T([2])), "`assert (x < 100).all()` goes the same way")
    assert_refuses(model, (T([1.0, 2, 3]), T([2, -7])), "`if i.min() < 0:` goes the same way")
    assert_refuses(model, (T([1.0, 2, 3]), T([1])), "the number in `for _ in range(int(i.max())):` is 2")
    assert_refuses(segops.optimize(model), (T([-9.0, 2, 3]), T([2])), "`return x[i] if")


@slow
def test_sorts():
    def sorts(x, i):
        orders = [(x, 0, False), (x, -1, True), (i, 0, True), (i > 1, 0, False), (x.half(), 0, True)]
        return [v.sort(dim=d, descending=down, stable=True) for v, d, down in orders], i.argsort(stable=True)

    odd = T([math.nan, math.inf, -math.inf, 0, 1])
    check_export(sorts, *((odd[torch.randint(5, (n, 7))], torch.randint(4, (n,))) for n in (5, 300, 1, 0)))


@slow
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_reductions_of_nothing():
    def reductions(x):
        means = x.mean(), x.mean(0), x.mean(-1), x.mean((0, 1), keepdim=True), x[x > 9].mean()
        spreads = x.var(), x.var(0), x.std(0, correction=0), x.var(-1), torch.var_mean(x, 0), x.std()
        truths = (x > 0).any(), (x > 0).any(0), (x > 0).all(), (x > 0).all(0), (x > 0).any(-1)
        return means, spreads, truths, x.t().reshape(3, 1, x.shape[0]), x.sum(-1), x[:, None].flatten(1)

    check_export(reductions, *((R(n, 3),) for n in (4, 0, 1, 7)))


@slow
def test_squeeze_on_a_dynamic_axis():
    module = Function(lambda x: (x.squeeze(0), x[:, None].squeeze((0, 1)), torch.squeeze(x, dim=1)))
    model = exported(module, (R(4, 3),))
    assert_matches(model, module, (R(2, 3),), (R(0, 3),))
    assert_refuses(model, (R(1, 3),), "x.shape[0] != 1")
    assert count_ops(model)["If"] == 0


def walk(x):
    return x * sum(1 for k in range(100) if x.sum() > k)


@slow
@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: x * math.log(float(x.sum())), "math.log.*value of a float .* Keep it a tensor"),
        (walk, "x.sum.. > k.*walks over its data .* torch.where"),
        (lambda x: torch.special.zeta(x, x), "zeta.*has no translation .* custom_translation_table"),
        (lambda x: x * len(set(x.long().tolist())), "set.*a key of a dict or a set. Look it up in a tensor"),
        (lambda x: x[:, None] @ x, "x.*RuntimeError: .*fails on the example in eager mode too"),
    ],
)
def test_what_cannot_be_exported_is_explained(function, said, capfd):
    with pytest.raises(torch.onnx.OnnxExporterError) as caught, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        st.export(Function(function), (torch.rand(3),), verbose=False)
    assert re.match(rf"cannot export test_torch_data.py:\d+, `.*{said}", str(caught.value))
    assert len(str(caught.value)) < 400 and "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


class Boxed(nn.Module):
    def forward(self, x):
        return argparse.Namespace(x=x * 2) if torch.is_tensor(x) else x.x


@slow
@pytest.mark.parametrize(
    ("example", "part"), [(R(3), "a result"), (argparse.Namespace(x=R(3)), "an argument")]
)
def test_objects_are_explained(example, part):
    said = rf"^cannot export test_torch_data.py:\d+, `def forward.*`: {part} of class Namespace .* dicts"
    with pytest.raises(torch.onnx.OnnxExporterError, match=said):
        st.export(Boxed().eval(), (example,), verbose=False)
