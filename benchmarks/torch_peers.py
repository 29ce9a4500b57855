"""The quickest spellings of each operator in torch. Each function takes the module and tensors."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_segops.benchmarks.harness import Bench, Call

Peers = dict[str, Call]


def on_arrays(bench: Bench, peers: Callable[..., Peers], *arguments: Any) -> Peers:
    """The peers on the arrays as tensors, or none if torch is not installed."""
    torch = bench.torch
    if torch is None:
        return {}
    calls = peers(torch, *(bench.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments))
    return {name: bench.finished(call) for name, call in calls.items()}


def _slots(torch: Any, lengths: Any) -> Any:
    """Where each row lies in the padded batch. Peers are given this outside the timing."""
    is_filled = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
    return is_filled.flatten().nonzero().flatten()


def pack(torch: Any, lengths: Any, data: Any) -> Peers:
    slots, shape = _slots(torch, lengths), (len(lengths), int(lengths.max()), data.shape[1])
    peers: Peers = {
        "torch index_copy_": lambda: (
            data.new_zeros(shape).flatten(0, 1).index_copy_(0, slots, data).view(shape)
        )
    }
    if data.is_cpu and importlib.util.find_spec("fbgemm_gpu") is not None:
        importlib.import_module("fbgemm_gpu")
        peers["fbgemm pack_segments"] = lambda: torch.ops.fbgemm.pack_segments(data, lengths, shape[1])
    return peers


def unpack(torch: Any, lengths: Any, packed: Any) -> Peers:
    slots = _slots(torch, lengths)
    out = packed.new_empty(len(slots), packed.shape[2])
    return {"torch index_select": lambda: torch.index_select(packed.flatten(0, 1), 0, slots, out=out)}


def resize(torch: Any, x: Any, scale: float, mode: str, channels_last: bool) -> Peers:
    def call() -> Any:
        y = torch.nn.functional.interpolate(
            x.permute(0, 3, 1, 2) if channels_last else x, scale_factor=scale, mode=mode
        )
        return y.permute(0, 2, 3, 1) if channels_last else y

    return {"torch interpolate": call}


def _bag(torch: Any, ids: Any, table: Any, lengths: Any) -> Any:
    starts = (lengths.cumsum(0) - lengths).to(ids.dtype)
    return torch.nn.functional.embedding_bag(ids, table, starts, mode="sum")


def merge(torch: Any, rows: Any, values: Any) -> Peers:
    def by_sorting() -> Any:
        ascending, order = rows.sort()
        distinct, counts = ascending.unique_consecutive(return_counts=True)
        return distinct, _bag(torch, order, values, counts)

    return {"torch sort + embedding_bag": by_sorting}


def bag(torch: Any, table: Any, ids: Any, starts: Any) -> Peers:
    return {"torch embedding_bag": lambda: torch.nn.functional.embedding_bag(ids, table, starts, mode="sum")}


def scatter(torch: Any, data: Any, index: Any, count: int, source: Any = None) -> Peers:
    def by_sorting() -> Any:
        order = index.argsort()
        return _bag(torch, order if source is None else source[order], data, index.bincount(minlength=count))

    def in_place() -> Any:
        rows = (data if source is None else data.index_select(0, source)).squeeze(1)
        expanded = wide if rows.dim() == 1 else wide[:, None].expand_as(rows)
        return rows.new_zeros(count, *rows.shape[1:]).scatter_add_(0, expanded, rows).view(count, -1)

    wide = index.long()
    return {"torch argsort + embedding_bag": by_sorting, "torch scatter_add_": in_place}


def softmax(torch: Any, data: Any, index: Any, count: int) -> Peers:
    rows, wide = data.squeeze(1), index.long()
    expanded = wide if rows.dim() == 1 else wide[:, None].expand_as(rows)

    def call() -> Any:
        peaks = rows.new_full((count, *rows.shape[1:]), -np.inf).scatter_reduce_(0, expanded, rows, "amax")
        powers = (rows - peaks.index_select(0, wide)).exp_()
        sums = torch.zeros_like(peaks).scatter_add_(0, expanded, powers)
        return powers.div_(sums.index_select(0, wide)).view(data.shape)

    return {"torch scatter chain": call}
