"""Moves between rows in segments and a padded batch, while tracing. Sizes may be symbolic."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from onnx_segops.torch.functions import FUNCTIONS


def offsets_of(lengths: Tensor) -> Tensor:
    return F.pad(lengths.cumsum(0), (1, 0))


def padded(
    rows: Tensor, segments: Tensor, fill: Any, length: Any = None, encoding: str = "lengths"
) -> Tensor:
    """[N, length, ...]. Without a length, that of the longest segment."""
    value = rows.new_full((), fill)
    if length is None or isinstance(length, int):
        limit = -1 if length is None else length
        return FUNCTIONS["pack_segments"](segments, rows, value, max_length=limit, encoding=encoding)[0]  # type: ignore[no-any-return]
    batch = padded(rows, segments, fill, None, encoding)
    border = value.expand(batch.shape[0], 1, *batch.shape[2:])
    steps = torch.arange(length, device=rows.device).clamp(max=batch.shape[1])
    return torch.cat([batch, border], 1).index_select(1, steps)


def unpadded(batch: Tensor, lengths: Tensor, rows: Any = None) -> Tensor:
    """The first ``lengths[i]`` rows of each ``batch[i]``. ``rows`` is their number, if that is known."""
    result: Tensor = FUNCTIONS["unpack_segments"](lengths, batch)
    return result if rows is None else sized(result, 0, rows)


def sized(tensor: Tensor, axis: int, size: Any) -> Tensor:
    """Tells the trace a size that it took to depend on data."""
    return tensor.reshape(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])


def present(lengths: Tensor, length: Any) -> Tensor:
    """The [N, length] mask of the places that are not padding."""
    return torch.arange(length, device=lengths.device) < lengths[:, None]
