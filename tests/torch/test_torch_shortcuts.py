"""Models that treat no rows apart, and other habits of Python code around ragged data."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

import onnx_segops as segops
import onnx_segops.torch as st
from tests.torch.exporting import Function, assert_matches, check_export

T, R = torch.tensor, torch.randn
exhaustive = pytest.mark.exhaustive
pytestmark = pytest.mark.slow


def test_a_shortcut_for_no_edges():
    def layer(x, edges):
        if edges.numel() == 0:
            return x
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])

    ops = check_export(layer, *((R(n, 2), torch.randint(n, (2, e))) for n, e in ((4, 5), (3, 0), (1, 1))))
    assert ops["If"] == 1


@exhaustive
def test_attention_that_is_causal_above_one_token():
    def attend(q, k):
        return F.scaled_dot_product_attention(q[None], k[None], k[None], is_causal=q.shape[1] > 1 and True)

    check_export(attend, *((R(2, n, 4), R(2, m, 4)) for n, m in ((3, 5), (1, 4), (6, 6))))


def by_masks(experts, x, choice):
    out = torch.zeros_like(x)
    for e, expert in enumerate(experts):
        mask = choice == e
        if mask.any():
            out[mask] += expert(x[mask])
    return out


def by_rows(experts, x, choice):
    out = torch.zeros_like(x)
    for e, expert in enumerate(experts):
        (rows,) = torch.where(choice == e)
        if len(rows) == 0:
            continue
        out.index_add_(0, rows, expert(x[rows.tolist()]))
    return out


def by_hits(experts, x, choice):
    out, masks = torch.zeros_like(x), F.one_hot(choice, len(experts)).T
    for e in (masks.sum(1) > 0).nonzero():
        (rows,) = torch.where(masks[e].squeeze(0))
        out.index_add_(0, rows, experts[e](x[rows]))
    return out


def routed(*choices):
    return [(R(len(choice), 2), T(choice, dtype=torch.long)) for choice in choices]


@pytest.mark.parametrize("mix", [by_rows, *(pytest.param(f, marks=exhaustive) for f in (by_masks, by_hits))])
def test_loops_that_skip_idle_experts(mix):
    module = Function(mix, nn.ModuleList(nn.Linear(2, 2) for _ in range(4)))
    assert "If" not in check_export(module, *routed([0, 1, 3, 1], [2], [3, 2, 1, 0, 2], []))


@exhaustive
def test_a_skip_that_matters_stays_a_branch():
    def count(x, choice):
        for e in range(4):
            if (choice == e).any():
                x = x + 1
        return x

    module, (example, other) = Function(count), routed([0, 1, 2, 3], [0])
    with pytest.warns(UserWarning, match="more than 8 ways"):
        program = st.export(module, example, verbose=False)
    assert_matches(program.model_proto, module, *routed([0, 1, 2]))
    with pytest.raises(segops.InvalidInputError, match="goes the same way"):
        program(*other)


def test_an_error_that_the_model_catches():
    def best(x):
        try:
            return x[x > 0].max(0).values
        except IndexError:
            return x.new_zeros(())

    check_export(best, (T([1.0, -2, 3]),), (T([-1.0]),), (R(0),))


@exhaustive
def test_loops_that_add_up():
    def sums(x, batch):
        total, other, out = 0, torch.ones(2), torch.zeros_like(x)
        for g in range(int(batch.max()) + 1):
            (rows,) = torch.where(batch == g)
            total += x[rows].sum(0).tanh()
            other = x[rows].sum(0).cos() + other
            out.index_add_(0, rows, x[rows].softmax(0))
        return total, other, out

    assert check_export(sums, *routed([0, 1, 2, 1], [0], [4, 0, 0, 2, 4]))["Loop"]


@exhaustive
def test_partial_sums_that_are_read_fix_the_rounds():
    def running(x, batch):
        total, totals = torch.zeros(2), []
        for g in range(int(batch.max()) + 1):
            total += x[batch == g].sum(0)
            totals.append(total * 2)
        return torch.stack(totals)

    module, batches = Function(running), routed([0, 1, 2, 1], [2, 0])
    with pytest.warns(UserWarning, match="takes from data is 3"):
        assert_matches(st.export(module, batches[0], verbose=False).model_proto, module, *batches)


@exhaustive
def test_a_loop_that_assigns_in_no_round():
    def centred(x, batch):
        out = torch.zeros_like(x)
        for g in batch.unique():
            out[batch == g] = x[batch == g] - x[batch == g].mean(0)
        return out

    check_export(centred, *routed([0, 1, 2, 1], []))


@exhaustive
def test_a_loop_that_fixes_one_axis_of_two_warns():
    def smooth(x):
        state = x[:, 0]
        for t in range(x.shape[1]):
            state = (state * x[:, t]).tanh()
        return state

    with pytest.warns(UserWarning, match=r"holds only for some shapes .*for t in range"):
        st.export(Function(smooth), (R(2, 3, 4),), verbose=False)


@exhaustive
def test_lengths_that_pass_through_numpy():
    def last(lstm, x, lengths):
        return lstm(rnn.pack_padded_sequence(x, lengths.cpu().numpy(), enforce_sorted=False))[1][0]

    check_export(Function(last, nn.LSTM(2, 3)), (R(4, 3, 2), T([2, 4, 1])), (R(6, 2, 2), T([3, 6])))


@exhaustive
def test_a_nested_tensor_is_a_tensor():
    def scaled(x, offsets):
        nested = torch.nested.nested_tensor_from_jagged(x, offsets)
        return (nested * (1 + isinstance(nested, torch.Tensor) + 2 * torch.is_tensor(nested))).values()

    check_export(scaled, (R(5, 2), T([0, 2, 5])))


@exhaustive
def test_the_logarithm_of_a_size():
    check_export(lambda x: x * math.log(len(x)) + math.log(len(x) + 1, 2), (R(5),), (R(1),), (R(40),))


@exhaustive
def test_a_loop_that_skips_relations_without_edges():
    def layer(x, *relations):
        out = x.clone()
        for k, edges in enumerate(relations):
            if edges.numel() == 0:
                continue
            out.index_add_(0, edges[1], x[edges[0]] * k)
        return out

    counts = (2, 3, 4, 5), (0, 0, 0, 0), (3, 0, 1, 0)
    assert "If" not in check_export(
        layer, *((R(4, 2), *(torch.randint(4, (2, e)) for e in c)) for c in counts)
    )


@exhaustive
def test_lengths_from_each_round():
    def padded(x, lengths):
        parts = x.split(lengths.tolist())
        longest = max(len(part) for part in parts)
        batch = torch.stack([F.pad(part, (0, 0, 0, longest - len(part))) for part in parts])
        return batch, torch.tensor([len(part) for part in parts])

    check_export(padded, *((R(sum(n), 2), T(n)) for n in ([2, 4, 3], [1], [0, 5, 1, 2])))


@exhaustive
def test_a_stack_of_no_rounds_is_refused():
    def mean(x, batch):
        sums = [x[batch == g].sum(0) for g in batch.unique()]
        return torch.stack(sums).mean(0) if sums else x.new_zeros(2)

    example, empty = routed([0, 1, 2, 1], [])
    with pytest.raises(segops.InvalidInputError, match="at least one round"):
        st.export(Function(mean), example, verbose=False)(*empty)


def test_shortcuts_on_two_inputs_are_told_apart():
    def sums(x, y):
        return (x.sum() if len(x) > 0 else x.new_ones(())) + (y.sum() if len(y) > 0 else y.new_ones(()))

    check_export(sums, (R(3), R(4)), (R(0), R(2)), (R(2), R(0)), (R(0), R(0)))
