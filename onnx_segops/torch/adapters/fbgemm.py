"""FBGEMM's jagged operators, in ours."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.registry import replaces

_pack, _unpack = FUNCTIONS["pack_segments"], FUNCTIONS["unpack_segments"]


def complete_cumsum(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(*lengths.shape[:-1], 1), lengths.cumsum(-1, dtype=lengths.dtype)], -1)


@replaces("fbgemm::asynchronous_complete_cumsum")
def _complete_cumsum(_: Any, t_in: Tensor) -> Tensor:
    return complete_cumsum(t_in)


@replaces("fbgemm::asynchronous_inclusive_cumsum")
def _inclusive_cumsum(_: Any, t_in: Tensor) -> Tensor:
    return t_in.flatten().cumsum(0, dtype=t_in.dtype).view_as(t_in)


@replaces("fbgemm::asynchronous_exclusive_cumsum")
def _exclusive_cumsum(_: Any, t_in: Tensor) -> Tensor:
    return _inclusive_cumsum(_, t_in) - t_in  # type: ignore[no-any-return]


@replaces("fbgemm::segment_sum_csr")
def _segment_sum(_: Any, batch_size: Any, csr_seg: Tensor, values: Tensor) -> Any:
    return FUNCTIONS["segment_reduce"](values, csr_seg.long() * batch_size, encoding="offsets")


def padded(values: Tensor, offsets: Tensor, length: Any, padding: Any) -> Any:
    """A ``length`` of None is the longest segment's."""
    fill = values.new_full((), padding if values.is_floating_point() else int(padding))
    if length is None or type(length) is int:
        return _pack(offsets, values, fill, encoding="offsets", max_length=-1 if length is None else length)[
            0
        ]
    rows = offsets[:-1, None] + torch.arange(length, device=values.device)
    return torch.cat([values, fill.expand(1, *values.shape[1:])])[
        torch.where(rows < offsets[1:, None], rows, -1)
    ]


@replaces("fbgemm::jagged_to_padded_dense", "fbgemm::jagged_to_padded_dense_forward")
def _to_padded_dense(
    _: Any, values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[Any], padding_value: float = 0.0
) -> Tensor:
    for level, length in reversed(list(zip(offsets, max_lengths, strict=True))):
        values = padded(values, level, length, padding_value)
    return values


@replaces("fbgemm::jagged_1d_to_dense", "fbgemm::jagged_2d_to_dense")
def _to_dense(
    _: Any, values: Tensor, offsets: Tensor, max_sequence_length: Any, padding_value: int = 0
) -> Any:
    return padded(values, offsets, max_sequence_length, padding_value)


@replaces("fbgemm::pack_segments")
def _pack_segments(_: Any, t_in: Tensor, lengths: Tensor, max_length: Any) -> Any:
    return padded(t_in, complete_cumsum(lengths), max_length, 0)


@replaces("fbgemm::dense_to_jagged_forward")
def _jagged_values(_: Any, dense: Tensor, x_offsets: Sequence[Tensor], total_L: Any = None) -> Tensor:
    """A segment that is longer than ``dense`` ends in zeros."""
    for k, offsets in enumerate(x_offsets):
        total = x_offsets[k + 1].shape[0] - 1 if k + 1 < len(x_offsets) else total_L
        total = offsets[-1].item() if total is None else total
        internals.check(total >= 0)
        kept = (offsets[1:] - offsets[:-1]).clamp(max=dense.shape[1])
        places = offsets[:-1, None] + torch.arange(dense.shape[1], device=dense.device)
        dense = FUNCTIONS["scatter_reduce"](_unpack(kept, dense), _unpack(kept, places), total)
    return dense


@replaces("fbgemm::dense_to_jagged")
def _to_jagged(_: Any, dense: Tensor, x_offsets: Sequence[Tensor], total_L: Any = None) -> Any:
    return _jagged_values(_, dense, x_offsets, total_L), list(x_offsets)


@replaces("fbgemm::permute_2D_sparse_data", "fbgemm::permute_1D_sparse_data", "fbgemm::permute_sparse_data")
def permuted(
    _: Any,
    permute: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: Any = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each row of ``lengths`` owns a run of the values. ``permute`` may repeat rows, or leave some out."""
    sizes = lengths.long() if lengths.ndim == 1 else lengths.sum(1)
    picked = sizes.index_select(0, permute)
    shifts = sizes.cumsum(0).index_select(0, permute) - picked.cumsum(0)
    shifts = shifts.index_select(0, torch.repeat_interleave(picked, output_size=permuted_lengths_sum))
    sources = shifts + torch.arange(shifts.shape[0], device=values.device)
    moved = None if weights is None else weights.index_select(0, sources)
    return lengths.index_select(0, permute), values.index_select(0, sources), moved


@replaces("fbgemm::permute_2D_sparse_data_input1D")
def _permuted_flat(
    _: Any, permute: Tensor, lengths: Tensor, values: Tensor, stride: Any, *args: Any, **kwargs: Any
) -> Any:
    lengths, *others = permuted(_, permute, lengths.view(-1, stride), values, *args, **kwargs)
    return lengths.flatten(), *others
