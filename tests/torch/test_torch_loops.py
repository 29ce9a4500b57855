"""Python's loops over a varying number of segments."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from tests.torch.exporting import Function, assert_matches, check_export
from tests.torch.test_torch_sizes import exported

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


def carried(x):
    rows, total = [], 0
    for row in x:
        total = total + row
        rows.append(total)
    return torch.stack(rows)


def counted(x):
    rows = [row * 2 for row in x]
    return torch.stack(rows) / len(rows)


@pytest.mark.parametrize("function", [carried, pytest.param(counted, marks=pytest.mark.exhaustive)])
def test_rounds_that_depend_on_others_fix_their_number(function):
    module = Function(function)
    model = exported(module, (R(3, 2),))
    assert_matches(model, module, (R(3, 2),))
    assert [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim] == [3, 2]
