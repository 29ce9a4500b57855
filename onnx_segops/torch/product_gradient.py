"""The gradient of SegmentMatMul's weights."""

import torch
from torch import Tensor

from onnx_segops.torch.reduction_gradient import add_rows, take, widen


def outer_sums(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    """``left[run].T @ right[run]`` for each run of rows between two int64 offsets.

    The runs are cut into tiles of their mean length, of which there are at most two per offset. So no shape
    depends on the data, and the padding is at most as large as the rows.
    """
    total, bounds, device = left.shape[0], offsets.shape[0], offsets.device
    height = total // bounds + 1
    first_tiles = torch.cat([offsets.new_zeros(1), ((offsets.diff() + height - 1) // height).cumsum(0)])
    tiles = torch.arange(2 * bounds, device=device)
    owners = torch.searchsorted(first_tiles, tiles, right=True) - 1  # Spare tiles get N, which has no rows.
    starts = offsets[owners] + (tiles - first_tiles[owners]) * height
    rows = starts[:, None] + torch.arange(height, device=device)
    ends = torch.cat([offsets[1:], offsets.new_zeros(1)])[owners]
    rows = torch.where(rows < ends[:, None], rows, total).flatten()
    a, b = (take(widen(side), rows).view(2 * bounds, height, side.shape[1]) for side in (left, right))
    return add_rows(a.mT @ b, owners, bounds)[:-1].to(left.dtype)
