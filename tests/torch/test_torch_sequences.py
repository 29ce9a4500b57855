"""Padding, packed sequences, recurrent layers, nested tensors and runs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nested import nested_tensor_from_jagged as jagged
from torch.nn.utils import rnn

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.runners import session
from tests.torch.exporting import Function, assert_matches, check_export, to_array

T = torch.tensor


def padded(steps, *lengths):
    return torch.randn(len(lengths), steps, 3), T(lengths, dtype=torch.long)


def rows(*lengths):
    return torch.randn(sum(lengths), 4), F.pad(T(lengths, dtype=torch.long).cumsum(0), (1, 0))


def run(model, *inputs):
    running = session(model)
    return running.run(
        None, {arg.name: to_array(x) for arg, x in zip(running.get_inputs(), inputs, strict=True)}
    )


def recur(layer, x, lengths, enforce_sorted=False, total_length=None, with_state=True):
    packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=enforce_sorted)
    count = layer.num_layers * (1 + layer.bidirectional)
    state = x[None, :, 0] * torch.arange(1.0, count + 1)[:, None, None]
    if layer.mode == "LSTM":
        state = state[..., : layer.proj_size or 3].contiguous(), state * 2
    output, final = layer(packed, state if with_state else None)
    return rnn.pad_packed_sequence(output, True, -1.0, total_length), final, output.batch_sizes


@pytest.mark.slow
def test_a_packed_lstm():
    module = Function(lambda *given: recur(*given, with_state=False), nn.LSTM(3, 4, 2, bidirectional=True))
    model = st.export(module, padded(6, 3, 6, 2), verbose=False).model_proto
    assert_matches(model, module, padded(9, 2, 7, 1, 7, 4), padded(1, 1))
    assert [result.shape for result in run(model, *padded(4))] == [
        (0, 0, 8),
        (0,),
        (4, 0, 4),
        (4, 0, 4),
        (0,),
    ]
    for lengths in ((0, 2), (4, 2)):
        with pytest.raises(segops.InvalidInputError, match="length is above 0, and within the padded batch"):
            run(model, *padded(3, *lengths))


@pytest.mark.slow
def test_sorted_sequences_with_a_state_and_a_total_length():
    module = Function(lambda *given: recur(*given, True, 10), nn.GRU(3, 3, bidirectional=True))
    program = st.export(module, padded(6, 6, 3, 2), verbose=False)
    inputs = padded(9, 7, 7, 1, 1)
    assert_matches(program.model_proto, module, inputs)
    torch.testing.assert_close(program.exported_program.module()(*inputs), module(*inputs))
    with pytest.raises(segops.InvalidInputError, match="enforce_sorted=True"):
        run(program.model_proto, *padded(4, 1, 2))
    with pytest.raises(segops.InvalidInputError, match="longer than total_length"):
        run(program.model_proto, *padded(12, 11, 2))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 3, 2, bidirectional=True, proj_size=2),
        lambda: nn.LSTM(3, 3, bias=False, batch_first=True),
        lambda: nn.GRU(3, 3, 2, batch_first=True),
        lambda: nn.RNN(3, 3, 2, bidirectional=True, nonlinearity="relu"),
        lambda: nn.RNN(3, 3),
    ],
)
def test_each_recurrent_layer_packed_padded_and_unbatched(make):
    def forward(layer, x, lengths):
        return recur(layer, x, lengths, total_length=x.shape[1]), layer(x), layer(x[0])

    module, inputs = Function(forward, make()), padded(9, 2, 7, 1, 7, 4)
    program = st.export(module, padded(6, 3, 6, 2), verbose=False)
    assert_matches(program.model_proto, module, inputs, padded(1, 1))
    torch.testing.assert_close(program.exported_program.module()(*inputs), module(*inputs))


@pytest.mark.slow
def test_sequences_that_the_model_sorts_itself():
    def forward(layer, x, lengths):
        descending, order = lengths.sort(0, descending=True)
        packed = rnn.pack_padded_sequence(x[order], descending.data.tolist(), batch_first=True)
        return layer(packed)[1][-1][order.argsort()]

    check_export(Function(forward, nn.GRU(3, 2)), padded(6, 3, 6, 2), padded(9, 2, 7, 1, 7, 4))


@pytest.mark.exhaustive
def test_a_loop_over_a_nested_tensor():
    def forward(x, offsets):
        return torch.stack([part.sum(0) for part in jagged(x, offsets)])

    assert check_export(forward, rows(2, 3, 1), rows(1, 0, 4, 2))["Loop"] == 1


@pytest.mark.exhaustive
def test_a_packed_sequence_as_input():
    def forward(layer, data, sizes):
        return rnn.pad_packed_sequence(layer(rnn.PackedSequence(data, sizes))[0])

    batches = [rnn.pack_padded_sequence(*batch, True)[:2] for batch in (padded(4, 4, 2, 2), padded(7, 6, 1))]
    check_export(Function(forward, nn.GRU(3, 2)), *batches)


@pytest.mark.slow
def test_runs():
    def runs(x, y):
        return (
            torch.unique_consecutive(x, dim=0, return_inverse=True, return_counts=True),
            torch.unique_consecutive(x, return_inverse=True),
            x.t().unique_consecutive(return_counts=True, dim=-1),
            y.unique_consecutive(),
        )

    check_export(
        runs,
        (T([[1, 2], [1, 2], [0, 2], [1, 2]]), T([1.0, 1, 2])),
        (torch.randint(2, (30, 3)), T([torch.nan, torch.nan, 0, -0.0, 1])),
        (torch.zeros(0, 2).long(), T([])),
    )


@pytest.mark.slow
def test_nested_tensors():
    def forward(linear, x, offsets):
        nested = jagged(x, offsets)
        y = F.layer_norm(F.gelu(linear(nested)) * 2 - nested, (4,))
        results = [nested.to_padded_tensor(0.0, (offsets.shape[0] - 1, 3, 4)), y.to_padded_tensor(-1.0)]
        results += [(y - y.mean(1, keepdim=True)).values(), torch.amax(y, 1), (y.softmax(1) * nested).sum(1)]
        heads = y.unflatten(-1, (2, 2)).transpose(1, 2)
        attended = F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(-2)
        return *results, attended.values(), attended.offsets(), attended.to_padded_tensor(0.0)

    module = Function(forward, nn.Linear(4, 4))
    model = st.export(module, rows(2, 3, 1), verbose=False).model_proto
    assert_matches(model, module, rows(0, 4, 0, 2, 5), rows(1))
    assert [result.shape for result in run(model, *rows(0, 0))[:3]] == [(2, 3, 4), (2, 0, 4), (0, 4)]
    assert run(model, *rows())[0].shape == (0, 3, 4)


@pytest.mark.exhaustive
def test_more_of_nested_tensors():
    def forward(x, offsets):
        y = jagged(x, lengths=offsets.diff()).sin()
        matrices = y.sum(1)[:, :, None].expand(-1, 4, 4).contiguous()
        nested = [
            torch.cat([y, 1 - y], -1).chunk(2, -1)[1],
            torch.stack([y, y * y], 2).flatten(2),
            torch.where(y > 0, y, -y).view(y.shape[0], -1, 2, 2).sum(-1),
            y.softmax(-1).unsqueeze(-1).squeeze(-1).half(),
            y @ matrices,
        ]
        dense = [
            y.prod(1),
            y.sum(),
            y.sum((0, 1)),
            *y.max(dim=1),
            y.argmin(1),
            (y > 0).any(1),
            (y > 0).sum(1),
        ]
        dense += [y.transpose(1, 2) @ y, y.to_padded_tensor(0.0, (y.size(0), x.shape[0] + 1, 4))]
        # A softmax tells torch the longest length, to which it pads from then on.
        dense += [y.softmax(1).to_padded_tensor(0.0), torch.nested.to_padded_tensor(y, 1.0)]
        return [part.values() for part in nested], dense

    check_export(forward, rows(2, 3, 1), rows(0, 4, 0, 2, 5), rows(1))


@pytest.mark.exhaustive
def test_nested_results_and_refusals():
    doubled = Function(lambda x, offsets: jagged(x, offsets) * 2)
    program = st.export(doubled, rows(2, 3), check_inputs=[rows(1, 0, 4)], verbose=False)
    assert len(program.model.graph.outputs) == 2
    with pytest.raises(
        torch.onnx.OnnxExporterError, match=r"sequences.py:\d+.*masked_select has no translation"
    ):
        st.export(
            Function(lambda x, offsets: (y := jagged(x[:, 0], offsets)).masked_select(y > 0)),
            rows(2, 3),
            verbose=False,
        )


def test_a_nested_input_is_refused():
    with pytest.raises(segops.InvalidInputError, match="take its values and offsets"):
        st.export(nn.ReLU(), (jagged(*rows(2, 3)),))


def ragged(*lengths):
    return torch.randn(sum(lengths), 4), T(lengths, dtype=torch.long)


@pytest.mark.slow
def test_padding_a_varying_number_of_sequences():
    def forward(x, lengths):
        sequences = x.split(lengths.tolist())
        batch = rnn.pad_sequence(sequences, True, -1.0)
        back = torch.cat(rnn.unpad_sequence(batch * 2, lengths, True))
        left = rnn.pad_sequence(sequences, padding_side="left")
        return batch, back, left, sequences[-1], rnn.pad_sequence([x, x.repeat(2, 1)])

    module = Function(forward)
    model = st.export(module, ragged(2, 3, 1), verbose=False).model_proto
    assert_matches(model, module, ragged(0, 4, 0, 2, 5), ragged(1), ragged(0, 0))
    with pytest.raises(segops.InvalidInputError, match="sum to the number of rows"):
        run(model, torch.randn(3, 4), T([1, 1]))


@pytest.mark.exhaustive
def test_other_ways_to_a_list_of_sequences():
    def forward(layer, x, lengths):
        numbers, ends = lengths.tolist(), lengths.cumsum(0)
        packed = rnn.pack_sequence(torch.split(x, numbers, dim=0), enforce_sorted=False)
        batch = rnn.pad_sequence(x.tensor_split(ends[:-1]))
        return (
            torch.cat(rnn.unpack_sequence(layer(packed)[0])),
            rnn.pack_padded_sequence(batch, numbers, enforce_sorted=False).data,
            rnn.pad_sequence(torch.tensor_split(x, ends.tolist()[:-1])),
            rnn.pad_sequence(jagged(x, lengths=lengths).unbind()),
            torch.nested.nested_tensor(x.split(numbers), layout=torch.jagged).to_padded_tensor(0.0),
            torch.tensor(numbers),
        )

    check_export(Function(forward, nn.GRU(4, 2)), ragged(2, 3, 1), ragged(4, 1, 2, 5), ragged(1))


@pytest.mark.exhaustive
def test_a_loop_over_sequences_fixes_their_number():
    def forward(x, lengths):
        batch = rnn.pad_sequence([part.cumsum(0) for part in x.split(lengths.tolist())], True)
        return rnn.unpad_sequence(batch, lengths, True)

    module = Function(forward)
    with pytest.warns(UserWarning, match="holds only for some shapes"):
        model = st.export(module, ragged(2, 3, 1), verbose=False).model_proto
    assert_matches(model, module, ragged(5, 0, 2))
    with pytest.raises(segops.InvalidInputError):
        run(model, *ragged(1, 1))
