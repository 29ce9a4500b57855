"""``PackedSequence``: its data is a batch with time first, in segments whose lengths are ``batch_sizes``."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from onnx_segops.torch import ragged
from onnx_segops.torch.registry import replaces
from onnx_segops.torch.requiring import require
from onnx_segops.torch.sequences import as_tensor

# The attribute of ``batch_sizes`` that holds the sequences' lengths, longest first.
_LENGTHS = "_segops_lengths"


def lengths_of(packed: PackedSequence) -> Tensor:
    if (known := getattr(packed.batch_sizes, _LENGTHS, None)) is not None:
        return known  # type: ignore[no-any-return]
    lengths = _transposed(packed.batch_sizes)
    order = packed.sorted_indices
    return lengths if order is None else ragged.sized(lengths, 0, order.shape[0])


def time_first(packed: PackedSequence, lengths: Tensor, fill: Any = 0, steps: Any = None) -> Tensor:
    """[steps, sequences, ...], with the longest sequence first."""
    sizes = packed.batch_sizes
    if steps is not None:
        sizes = require(sizes, lengths > steps, "no sequence is longer than total_length")
        sizes = torch.cat([sizes, sizes.new_zeros(1)])[torch.arange(steps).clamp(max=sizes.shape[0])]
    count = lengths.shape[0]
    batch = ragged.padded(packed.data, sizes, fill, count if isinstance(count, int) else None)
    return ragged.sized(batch, 1, count)


def _transposed(counts: Tensor) -> Tensor:
    """For each k below the largest count, how many counts are above k."""
    ids = torch.repeat_interleave(counts)
    steps = torch.arange(ids.shape[0]) - (counts.cumsum(0) - counts)[ids]
    return torch.ops.segops.scatter_reduce.default(torch.ones_like(steps), steps)  # type: ignore[no-any-return]


@replaces("torch.nn.utils.rnn:pack_padded_sequence")
def _pack_padded_sequence(
    _original: Any, input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    batch, lengths = input.transpose(0, 1) if batch_first else input, as_tensor(lengths)
    lengths = ragged.sized(lengths, 0, batch.shape[1])
    statement = "each packed sequence's length is above 0, and within the padded batch"
    lengths = require(lengths, (lengths < 1) | (lengths > batch.shape[0]), statement)
    positions = torch.arange(lengths.shape[0])
    if enforce_sorted:
        order = inverse = None
        rises = lengths > lengths[(positions - 1).clamp(min=0)]
        lengths = require(lengths, rises, "the lengths do not increase, as enforce_sorted=True says")
    else:
        lengths, order = torch.sort(lengths, descending=True)
        order = order.to(batch.device)
        inverse = torch.zeros_like(order).scatter(0, order, positions.to(batch.device))
        batch = batch.index_select(1, order)
    every_step = ragged.present(lengths, batch.shape[0]).sum(0)
    sizes = every_step[every_step > 0]
    setattr(sizes, _LENGTHS, lengths)
    return PackedSequence(ragged.unpadded(batch, every_step), sizes, order, inverse)


@replaces("torch.nn.utils.rnn:pad_packed_sequence")
def _pad_packed_sequence(
    _original: Any,
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: Any = None,
) -> tuple[Tensor, Tensor]:
    lengths = lengths_of(sequence)
    batch = time_first(sequence, lengths, padding_value, total_length)
    if (inverse := sequence.unsorted_indices) is not None:
        batch, lengths = batch.index_select(1, inverse), lengths[inverse.cpu()]
    return (batch.transpose(0, 1).contiguous() if batch_first else batch), lengths
