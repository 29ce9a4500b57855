"""The operator workloads and their targets."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnx_segops import kernels, models
from onnx_segops.benchmarks import onnx_peers, torch_peers
from onnx_segops.benchmarks.harness import Bench, Call, Contest, Workload
from onnx_segops.benchmarks.inputs import Inputs, Variant, total_bytes
from onnx_segops.benchmarks.torch_peers import on_arrays


def _contest(ours: Call, peers: dict[str, Call], inputs: Inputs, read: int, numpy: Call) -> Contest:
    """Without torch, the numpy kernel stands in as the peer."""
    return Contest(ours, peers or {"numpy": numpy}, read + total_bytes(*ours()), inputs.tolerance)


def _ragged(variant: Variant) -> tuple[Inputs, np.ndarray, np.ndarray]:
    inputs = Inputs(variant, 128)
    lengths = inputs.lengths(inputs.scaled(4096))
    return inputs, lengths, inputs.rows(int(lengths.sum()))


def pack(variant: Variant, bench: Bench) -> Contest:
    inputs, lengths, data = _ragged(variant)
    model = models.pack_segments(presence_mask=False, **inputs.types)
    ours = bench.ours(model, {"segments": lengths, "data": data})
    peers = on_arrays(bench, torch_peers.pack, lengths, data)
    return _contest(ours, peers, inputs, data.nbytes, lambda: kernels.pack_segments(lengths, data)[0])


def unpack(variant: Variant, bench: Bench) -> Contest:
    inputs, lengths, data = _ragged(variant)
    packed = kernels.pack_segments(lengths, data)[0]
    ours = bench.ours(models.unpack_segments(**inputs.types), {"segments": lengths, "packed": packed})
    peers = on_arrays(bench, torch_peers.unpack, lengths, packed)
    return _contest(ours, peers, inputs, data.nbytes, partial(kernels.unpack_segments, lengths, packed))


def merge(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 64, "zipf")
    values = inputs.rows(inputs.scaled(1_000_000))
    rows = inputs.ids(len(values), None)
    ours = bench.ours(models.merge_selected_rows(**inputs.types), {"rows": rows, "values": values})
    peers = on_arrays(bench, torch_peers.merge, rows, values)
    numpy = partial(kernels.merge_selected_rows, rows, values)
    return _contest(ours, peers, inputs, total_bytes(rows, values), numpy)


def resize(mode: str, layout: str, variant: Variant, bench: Bench, scale: float = 2) -> Contest:
    inputs = Inputs(variant, 64)
    side = 128 if variant.size >= 0.1 else 16
    x = inputs.rows(inputs.scaled(8) * side * side)
    x = x.reshape((-1, side, side, inputs.width) if layout == "NHWC" else (-1, inputs.width, side, side))
    feeds = {"X": x, "scale": np.array(scale, np.float32)}
    ours = bench.ours(models.interpolate(mode=mode, data_format=layout, dtype=x.dtype), feeds)
    peers = on_arrays(bench, torch_peers.resize, x, scale, mode, layout == "NHWC")
    if bench.has_stock_peers and layout == "NCHW" and mode != "area" and x.dtype == np.float32:
        peers["onnxruntime Resize"] = bench.stock(onnx_peers.resize(mode, scale), {"X": x})
    numpy = partial(kernels.interpolate, x, scale, mode=mode, data_format=layout)
    return _contest(ours, peers, inputs, x.nbytes, numpy)


def bag(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 64)
    table, bags = inputs.rows(inputs.scaled(1_000_000)), inputs.scaled(2048)
    ids, starts = inputs.ids(40 * bags, len(table)), inputs.index(40 * np.arange(bags))
    feeds = {"table": table, "indices": ids, "segments": starts}
    ours = bench.ours(models.embedding_bag(encoding="starts", **inputs.types), feeds)
    peers = on_arrays(bench, torch_peers.bag, table, ids, starts)
    read = ids.nbytes + len(np.unique(ids)) * table[0].nbytes
    numpy = partial(kernels.embedding_bag, table, ids, starts, encoding="starts")
    return _contest(ours, peers, inputs, read, numpy)


def segment_sum(variant: Variant, bench: Bench) -> Contest:
    inputs, lengths, data = _ragged(variant)
    ours = bench.ours(models.segment_reduce(**inputs.types), {"data": data, "segments": lengths})
    everything, starts = inputs.index(np.arange(len(data))), inputs.index(np.cumsum(lengths) - lengths)
    peers = on_arrays(bench, torch_peers.bag, data, everything, starts)
    return _contest(ours, peers, inputs, data.nbytes, partial(kernels.segment_reduce, data, lengths))


def scatter_sum(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 64)
    data, count = inputs.rows(inputs.scaled(1_000_000)), inputs.scaled(100_000)
    index = inputs.ids(len(data), count)
    feeds = {"data": data, "index": index, "num_segments": np.array(count)}
    ours = bench.ours(models.scatter_reduce(num_segments=True, **inputs.types), feeds)
    peers = on_arrays(bench, torch_peers.scatter, data, index, count)
    numpy = partial(kernels.scatter_reduce, *feeds.values())
    return _contest(ours, peers, inputs, total_bytes(data, index), numpy)


def gather_scatter(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 64)
    data, edges = inputs.rows(inputs.scaled(50_000)), inputs.scaled(500_000)
    source, index = inputs.uniform_ids(edges, len(data)), inputs.ids(edges, len(data))
    feeds = {"data": data, "source": source, "index": index, "num_segments": np.array(len(data))}
    ours = bench.ours(models.gather_scatter_reduce(num_segments=True, **inputs.types), feeds)
    peers = on_arrays(bench, torch_peers.scatter, data, index, len(data), source)
    numpy = partial(kernels.gather_scatter_reduce, *feeds.values())
    return _contest(ours, peers, inputs, total_bytes(data, source, index), numpy)


def softmax(as_segments: bool, variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 8)
    data, count = inputs.rows(inputs.scaled(1_000_000)), inputs.scaled(100_000)
    index = inputs.ids(len(data), count)
    if as_segments:
        index.sort()
        feeds = {"data": data, "segments": inputs.index(np.bincount(index, minlength=count))}
    else:
        feeds = {"data": data, "index": index}
    build = models.segment_softmax if as_segments else models.scatter_softmax
    ours = bench.ours(build(**inputs.types), feeds)
    peers = on_arrays(bench, torch_peers.softmax, data, index, count)
    if bench.has_stock_peers and data.dtype == np.float32:
        chain = onnx_peers.softmax(count, inputs.width, index.dtype)
        peers["onnxruntime ScatterND chain"] = bench.stock(chain, {"data": data, "index": index}, threads=1)
    numpy = partial(kernels.scatter_softmax, data, index)
    return _contest(ours, peers, inputs, total_bytes(*feeds.values()), numpy)


def python_backend(variant: Variant, bench: Bench) -> Contest:
    _, lengths, data = _ragged(variant)
    ours = bench.ours(models.pack_segments(), {"segments": lengths, "data": data}, "python")
    peers = {"its numpy kernel": lambda: kernels.pack_segments(lengths, data)[0]}
    return Contest(lambda: ours()[0], peers, None)


Family = Callable[[Variant, Bench], Contest]

FAMILIES: dict[str, tuple[Family, float]] = {
    "pack": (pack, 2.5),
    "unpack": (unpack, 1.3),
    "merge": (merge, 1.7),
    "bilinear NCHW": (partial(resize, "bilinear", "NCHW"), 3),
    "bilinear NHWC": (partial(resize, "bilinear", "NHWC"), 1.3),
    "nearest NCHW": (partial(resize, "nearest", "NCHW"), 1.3),
    "bag": (bag, 1),
    "segment sum": (segment_sum, 1),
    "scatter sum": (scatter_sum, 1.8),
    "gather-scatter": (gather_scatter, 2.5),
    "scatter softmax": (partial(softmax, False), 3),
    "segment softmax": (partial(softmax, True), 5),
}


def workloads(size: float = 1) -> list[Workload]:
    families = {**FAMILIES, "pack, python backend": (python_backend, 0.5)}
    return [
        Workload(name, target, partial(family, Variant(size=size)))
        for name, (family, target) in families.items()
    ]
