"""Sparse and grouped products, and maxima with their rows."""

import importlib
import importlib.util
import warnings
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnx_segops import kernels, models
from onnx_segops.benchmarks.harness import Bench, Contest, Workload
from onnx_segops.benchmarks.inputs import Inputs, Variant, total_bytes
from onnx_segops.benchmarks.operators import Family
from onnx_segops.benchmarks.torch_peers import Peers, on_arrays
from onnx_segops.graph.authoring import make_model


def _torch_scatter_max(torch: Any, data: Any, index: Any, count: int) -> Peers:
    if importlib.util.find_spec("torch_scatter") is not None:
        scatter_max, wide = importlib.import_module("torch_scatter").scatter_max, index.long()
        return {"torch_scatter scatter_max": lambda: scatter_max(data, wide, 0, dim_size=count)}
    spread, rows = index.long()[:, None].expand_as(data), torch.arange(len(data))[:, None]

    def in_two_scatters() -> Any:
        peaks = data.new_zeros(count, data.shape[1]).scatter_reduce_(
            0, spread, data, "amax", include_self=False
        )
        candidates = torch.where(data == peaks.index_select(0, index), rows, len(data))
        return candidates.new_full(peaks.shape, len(data)).scatter_reduce_(0, spread, candidates, "amin")

    return {"torch scatter_reduce_, twice": in_two_scatters}


def scatter_max(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 64)
    data, count = inputs.rows(inputs.scaled(1_000_000)), inputs.scaled(100_000)
    feeds = {"data": data, "index": inputs.ids(len(data), count), "num_segments": np.array(count)}
    model = models.scatter_reduce(num_segments=True, arg=True, reduction="max", **inputs.types)
    ours = bench.ours(model, feeds)
    numpy = partial(kernels.scatter_reduce, *feeds.values(), reduction="max", return_arg=True)
    peers = on_arrays(bench, _torch_scatter_max, data, feeds["index"], count) or {"numpy": numpy}
    return Contest(ours, peers, total_bytes(*feeds.values(), *ours()), tolerance=0)


def _torch_sparse_mm(torch: Any, data: Any, columns: Any, offsets: Any, values: Any) -> Peers:
    with warnings.catch_warnings(action="ignore"):  # torch calls CSR a beta feature.
        matrix = torch.sparse_csr_tensor(offsets, columns, values, (len(data), len(data)))
    return {"torch.sparse.mm": lambda: torch.sparse.mm(matrix, data)}


def csr_product(variant: Variant, bench: Bench) -> Contest:
    """An export of a product with a CSR matrix is this node."""
    inputs = Inputs(variant, 64)
    data, entries = inputs.rows(inputs.scaled(50_000)), inputs.scaled(500_000)
    rows, columns = inputs.ids(entries, len(data)), inputs.uniform_ids(entries, len(data))
    feeds = {
        "table": data,
        "indices": columns[np.lexsort((columns, rows))],
        "segments": inputs.index(np.append(0, np.bincount(rows, minlength=len(data)).cumsum())),
        "weights": np.resize(data, entries),
    }
    ours = bench.ours(models.embedding_bag(weights=True, encoding="offsets", **inputs.types), feeds)
    numpy = partial(kernels.embedding_bag, *feeds.values(), encoding="offsets")
    peers = on_arrays(bench, _torch_sparse_mm, *feeds.values()) or {"numpy": numpy}
    return Contest(ours, peers, total_bytes(*feeds.values(), data), inputs.tolerance)


def _torch_mm_loop(torch: Any, data: Any, lengths: Any, weights: Any) -> Peers:
    out, sizes = data.new_empty(len(data), weights.shape[2]), lengths.tolist()
    calls = list(zip(data.split(sizes), weights, out.split(sizes), strict=True))

    def loop() -> Any:
        for rows, matrix, result in calls:
            torch.mm(rows, matrix, out=result)
        return out

    return {"torch.mm(out=) loop": loop}


def grouped_product(
    rows: int, width: int, count: int, is_dense: bool, variant: Variant, bench: Bench, transposed: int = 0
) -> Contest:
    """Many segments have Zipf's sizes, and few have random ones. The dense peer has a single matrix."""
    inputs = Inputs(variant, width)
    data = inputs.rows(inputs.scaled(rows))
    weights = inputs.rows(count * inputs.width).reshape(count, inputs.width, inputs.width)
    shares = 1 / np.arange(1, count + 1) if count > 8 else np.ones(count)
    lengths = inputs.index(np.random.default_rng(0).multinomial(len(data), shares / shares.sum()))
    feeds = {"data": data, "segments": lengths, "weights": weights}
    ours = bench.ours(models.segment_mat_mul(transposed_weights=transposed, **inputs.types), feeds)
    numpy = partial(kernels.segment_mat_mul, *feeds.values(), transposed_weights=transposed)
    moved = total_bytes(data, data, weights)
    if not is_dense:
        peers = on_arrays(bench, _torch_mm_loop, *feeds.values()) or {"numpy": numpy}
        return Contest(ours, peers, moved, inputs.tolerance)
    a, b, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in "aby")
    dense = make_model(helper.make_graph([helper.make_node("MatMul", "ab", "y")], "dense", [a, b], [y]))
    peers = {"one dense MatMul": bench.stock(dense, {"a": data, "b": weights[0]})}
    return Contest(ours, peers, moved, expected=numpy())


FAMILIES: dict[str, tuple[Family, float]] = {
    "scatter max with arg": (scatter_max, 2),
    "CSR product": (csr_product, 1.5),
    "grouped product, 200 × 64²": (partial(grouped_product, 200_000, 64, 200, False), 1),
    "grouped product, 200 × 64², against dense": (partial(grouped_product, 200_000, 64, 200, True), 0.8),
    "grouped product, 8 × 1024²": (partial(grouped_product, 512, 1024, 8, False), 1),
    "grouped product, 8 × 1024², against dense": (partial(grouped_product, 512, 1024, 8, True), 0.8),
    "grouped product, 8 × 1024² transposed, against dense": (
        partial(grouped_product, 512, 1024, 8, True, transposed=1),
        0.8,
    ),
}


def workloads(size: float = 1) -> list[Workload]:
    return [Workload(name, target, partial(f, Variant(size=size))) for name, (f, target) in FAMILIES.items()]
