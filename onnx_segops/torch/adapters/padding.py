"""``pad_sequence`` and the other functions between lists of tensors and padded batches."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from onnx_segops.torch import ragged
from onnx_segops.torch.registry import replaces
from onnx_segops.torch.sequences import Sequences, as_tensor, joined


@replaces("torch.nn.utils.rnn:pad_sequence")
def _pad_sequence(
    _original: Any,
    sequences: Any,
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side is {padding_side!r}, expected 'left' or 'right'")
    rows, lengths = joined(sequences)
    if padding_side == "left":
        batch = ragged.padded(rows.flip(0), lengths.flip(0), padding_value).flip(0, 1)
    else:
        batch = ragged.padded(rows, lengths, padding_value)
    return batch if batch_first else batch.transpose(0, 1).contiguous()


@replaces("torch.nn.utils.rnn:unpad_sequence")
def _unpad_sequence(_original: Any, padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> Any:
    if not batch_first:
        padded_sequences.transpose_(0, 1)  # torch changes its argument too.
    lengths = as_tensor(lengths)
    lengths = torch.minimum(lengths, lengths.new_full((), padded_sequences.shape[1])).clamp(min=0)
    sequences = Sequences(ragged.unpadded(padded_sequences, lengths), lengths)
    return list(sequences) if isinstance(lengths.shape[0], int) else sequences


@replaces("torch.nn.utils.rnn:pack_sequence")
def _pack_sequence(_original: Any, sequences: Any, enforce_sorted: bool = True) -> rnn.PackedSequence:
    rows, lengths = joined(sequences)
    return rnn.pack_padded_sequence(ragged.padded(rows, lengths, 0), lengths, True, enforce_sorted)
