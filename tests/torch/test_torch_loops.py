"""Python's loops over a varying number of segments."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import onnx_segops.torch as st
from tests.torch.exporting import Function, assert_matches, check_export
from tests.torch.test_torch_sizes import assert_refuses, exported

pytestmark = pytest.mark.slow
T, R = torch.tensor, torch.randn
LENGTHS = [[2, 3, 4], [1, 0, 5, 2, 2], [3], [0, 0]]


def test_a_loop_over_a_split():
    def parts(linear, x, lengths, query):
        pieces = x.split(lengths.tolist())
        scores = [(linear(piece) @ row).softmax(0) for piece, row in zip(pieces, query, strict=True)]
        means = [piece.mean(0) * k / len(pieces) for k, piece in enumerate(pieces)]
        longest = x.new_ones(max(lengths.tolist()))
        return torch.cat(scores), pad_sequence(scores), torch.stack(means, 1), longest

    batches = [(R(sum(n), 2), T(n), R(len(n), 2)) for n in LENGTHS]
    assert check_export(Function(parts, nn.Linear(2, 2)), *batches)["Loop"]


def test_a_loop_over_a_range_from_data():
    def pooled(x, batch):
        return torch.stack([x[batch == g].sum(0) for g in range(int(batch.max()) + 1)])

    batches = [(R(sum(n), 2), torch.repeat_interleave(T(n))) for n in ([2, 3], *LENGTHS[:3])]
    assert check_export(pooled, *batches)["Loop"] == 1


def test_loops_over_chunks():
    def chunks(x, y):
        pairs = zip(x.split(3), torch.split(y, 3, dim=1), strict=True)
        stepped = [x[k : k + 2].softmax(0) for k in range(0, len(x), 2)]
        return torch.cat([a.softmax(0) * b.t() for a, b in pairs]), torch.cat(stepped), x.split(4)[-1]

    batches = [(R(n, 2), torch.randint(9, (2, n))) for n in (5, 1, 6, 13)]
    assert check_export(chunks, *batches)["Loop"] == 2


def test_loops_that_assign_and_sum():
    def padded(x, lengths):
        out = x.new_full((len(lengths), int(lengths.max()), 2), -1)
        mask, last = torch.zeros(out.shape[:2], dtype=torch.bool), x.new_zeros(2, 2)
        for k, part in enumerate(x.split(lengths.tolist())):
            out[k, : len(part)] = part
            mask[k, : lengths[k]] = True
            last[k % 2] = part.sum(0)
        return out, mask, last, sum(part.sum(0).sin() for part in x.split(lengths.tolist()))

    assert check_export(padded, *((R(sum(n), 2), T(n)) for n in LENGTHS))["Loop"]


def test_segments_that_python_drops_beyond_the_example():
    module = Function(lambda x, ids: torch.stack([x[ids == g].sum(0) for g in range(ids.max() + 1)][:5]))
    model = exported(module, (R(4, 2), T([0, 1, 1, 2])))
    assert_refuses(model, (R(2, 2), T([0, 7])), "the number in")


def truncated(x):
    return torch.stack([row * 2 for row in x][:5])


def read_back(x):
    """A stale row would give the same on any usual input."""
    out = x.clone()
    for k in range(1, len(x)):
        out[k] = x[k] * 2 + (out[k - 1] > 1000)
    return out


def carried(x):
    rows, total = [], 0
    for row in x:
        total = total + row
        rows.append(total)
    return torch.stack(rows)


def counted(x):
    rows = [row * 2 for row in x]
    return torch.stack(rows) / len(rows)


@pytest.mark.parametrize(
    "function", [carried, truncated, read_back, pytest.param(counted, marks=pytest.mark.exhaustive)]
)
def test_rounds_that_depend_on_others_fix_their_number(function):
    module = Function(function)
    model = exported(module, (R(3, 2),))
    assert_matches(model, module, (R(3, 2),))
    assert [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim] == [3, 2]


def test_the_parts_of_a_split_are_views():
    def centred(x, lengths):
        y = x * 2
        for part in y.split(lengths.tolist()):
            part -= part.sum(0)
        return y

    batches = [(R(sum(n), 2), T(n)) for n in ([2, 3, 4], [5, 0, 1])]
    with pytest.warns(UserWarning, match="holds only"):
        model = st.export(Function(centred), batches[0], verbose=False).model_proto
    assert_matches(model, Function(centred), *batches)
