"""Seeded random calls, whose answers the numpy kernels give."""

import math

import numpy as np

from tests.support import random_programs
from tests.support.case import ANY, FLOATS, NUMBERS, Case
from tests.support.runners import run_numpy
from tests.support.table_cases import embedding_bags

# Around every vector size, and past one tile, one softmax slice and one reduction slice.
ROW_SHAPES = [
    (),
    (1,),
    (2,),
    (3,),
    (7,),
    (8,),
    (9,),
    (16,),
    (17,),
    (4, 8),
    (33,),
    (2, 16),
    (64,),
    (3, 2, 5),
    (100,),
]
ROW_SHAPES += [(8, 16), (131,), (300,), (0,), (4200,)]


class Draw:
    """``scale`` is roughly the most elements of data."""

    def __init__(self, seed, scale):
        self.rng = np.random.default_rng(seed)
        self.scale = scale

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, value):
        return self.pick(value, None)

    def rows(self):
        row = self.pick(*ROW_SHAPES)
        most = max(2, self.scale // max(4, math.prod(row)))
        return int(self.pick(most, self.rng.integers(most), self.rng.integers(min(most, 6)))), row

    def array(self, shape, dtype, reduction="sum"):
        if dtype not in FLOATS:
            return np.asarray(self.rng.integers(-(2**62), 2**62, shape)).astype(dtype)
        if reduction == "prod":  # Products stay in range, and sums need no allowance for cancellation.
            return np.asarray(
                self.rng.choice([1, -1, 1.0001, 0.9999], shape, p=[0.5, 0.49, 0.005, 0.005]), dtype
            )
        values = np.asarray(self.rng.integers(-32, 33, shape) / 16)
        if values.size and reduction in ("max", "min", "softmax") and self.pick(0, 0, 1):
            values.flat[self.rng.integers(values.size, size=3)] = self.rng.choice(
                [np.nan, np.inf, -np.inf], 3
            )
        return values.astype(dtype)

    def index(self, values):
        return np.asarray(values).astype(self.pick(np.int32, np.int64))

    def ids(self, size, count):
        """Uniform, sorted, Zipf, all equal, or half equal."""
        uniform = self.rng.integers(max(count, 1), size=size)
        zipf = self.rng.zipf(1.2, size) % max(count, 1)
        half = np.where(self.rng.random(size) < 0.5, uniform[:1], uniform)
        return self.pick(uniform, uniform, np.sort(uniform), zipf, np.repeat(uniform[:1], size), half)

    def count(self, size):
        return int(self.pick(1, 3, size // 200 + 1, size // 10 + 1, size + 1, 3 * size + 2))

    def segments(self, rows, encodings=("lengths", "offsets", "starts")):
        count = self.count(rows)
        lengths = np.bincount(self.ids(rows, count), minlength=count)
        encoding = self.pick(*encodings)
        offsets = np.concatenate([[0], np.cumsum(lengths)])[self.pick(0, 1) :]
        trimmed = offsets[:-1] if len(offsets) > 1 and self.pick(0, 1) else offsets
        return self.index(lengths if encoding == "lengths" else trimmed), encoding

    def reduction(self, dtype):
        return self.pick("sum", "sum", "max", "min", "prod", "mean" if dtype in FLOATS else "sum")

    def wrapped(self, ids, count, wrap):
        return self.index(ids - count * self.rng.integers(2, size=ids.shape) if wrap else ids)


def pack_segments(d):
    (rows, row), dtype = d.rows(), d.pick(*ANY)
    segments, encoding = d.segments(rows)
    fair = 4 * rows // max(1, len(segments)) + 2
    limit = d.pick(-1 if len(segments) < 9 else fair, int(d.rng.integers(fair)))
    inputs = [segments, d.array((rows, *row), dtype), d.maybe(d.array((), dtype))]
    return "PackSegments", inputs, {"encoding": encoding, "max_length": limit, "pad_minf": d.pick(0, 1)}


def unpack_segments(d):
    (rows, row), length, clips = d.rows(), d.pick(0, 1, 5, 70), d.pick(0, 1)
    lengths = d.rng.integers(length + 1 + 3 * clips, size=rows // max(length, 1))
    encoding = d.pick("lengths", "offsets")
    segments = d.index(lengths if encoding == "lengths" else np.cumsum([3, *lengths]))
    packed = d.array((len(lengths), length, *row), d.pick(*ANY))
    return "UnpackSegments", [segments, packed], {"encoding": encoding, "max_length": length if clips else -1}


def split_by_ref(d):
    rows, row = d.rows()
    sections = np.bincount(d.ids(rows, 4), minlength=4).tolist()
    return "SplitByRef", [d.array((rows, *row), d.pick(*ANY))], {"sections": sections}


def fetch(d):
    rows, row = d.rows()
    return "Fetch", [d.array((rows, *row), d.pick(*ANY))], {}


def segment_ids(d):
    segments, encoding = d.segments(d.rows()[0], ("lengths", "offsets"))
    return "SegmentIds", [segments], {"encoding": encoding}


def interpolate(d):
    mode = d.pick("nearest", "nearest", "linear", "bilinear", "bicubic", "trilinear", "area")
    axes = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode) or d.pick(1, 2, 3)
    channels, last = d.pick(1, 2, 3, 7, 8, 19, 64), d.pick(0, 1)
    spatial = d.rng.integers(1, 2 + (d.scale / channels) ** (1 / axes), axes)
    shape = (d.pick(1, 2), *spatial, channels) if last else (d.pick(1, 2), channels, *spatial)
    letters = "DHW"[-axes:]
    attrs = {
        "mode": mode,
        "data_format": f"N{letters}C" if last else f"NC{letters}",
        "align_mode": d.pick(0, 1),
    }
    attrs["align_corners"] = 0 if mode == "nearest" else d.pick(0, 1)
    scales = np.maximum(d.rng.choice([0.3, 0.5, 1, 1.1, 2, 2, 2.7], axes), 1.01 / spatial).astype(np.float32)
    x = d.array(shape, d.pick(*(ANY if mode == "nearest" else FLOATS)))
    sizes = np.int64(scales * spatial)
    return "Interpolate", d.pick([x, scales], [x, np.array(scales.max())], [x, None, sizes]), attrs


def merge_selected_rows(d):
    rows, row = d.rows()
    ids = d.ids(rows, d.count(rows))
    spread = d.pick(d.index(ids), ids * 0x3779B97F4A7C15A1, ids << 40, d.rng.zipf(1.1, rows))
    return "MergeSelectedRows", [spread, d.array((rows, *row), d.pick(*NUMBERS))], {}


def segment_reduce(d):
    (rows, row), dtype = d.rows(), d.pick(*NUMBERS)
    (segments, encoding), reduction = d.segments(rows), d.reduction(dtype)
    inputs = [d.array((rows, *row), dtype, reduction), segments, d.maybe(d.array((), dtype))]
    return "SegmentReduce", inputs, {"encoding": encoding, "reduction": reduction}


def segment_mat_mul(d):
    """Its sums are of small multiples of 1/256, and so exact in any order."""
    inner, columns, dtype = d.pick(0, 1, 3, 16, 33), d.pick(0, 1, 5, 16, 17, 40), d.pick(*FLOATS)
    rows = int(d.rng.integers(d.pick(6, d.scale // max(inner, columns, 4))))
    segments, encoding = d.segments(min(rows, d.scale // max(inner * columns, 1)))
    rows = int(segments.sum()) if encoding == "lengths" else rows
    count = len(segments) - (encoding == "offsets")
    matrices, bias = d.array((count, inner, columns), dtype), d.maybe(d.array((count, columns), dtype))
    attrs = {"encoding": encoding, "transposed_weights": d.pick(0, 1)}
    matrices = matrices.transpose(0, 2, 1).copy() if attrs["transposed_weights"] else matrices
    return "SegmentMatMul", [d.array((rows, inner), dtype), segments, matrices, bias], attrs


def embedding_bag(d):
    (rows, row), dtype, size, wrap = d.rows(), d.pick(*FLOATS), d.pick(1, 5, 200), d.pick(0, 1)
    (segments, encoding), reduction = d.segments(rows), d.reduction(dtype)
    ids = d.wrapped(d.ids(rows, size), size, wrap)
    if d.pick(0, 0, 1):
        ids, segments = ids[: rows // 3 * 3].reshape(d.pick((3, rows // 3), (rows // 3, 3))), None
    weights = d.maybe(d.array(ids.shape, dtype, reduction))
    inputs = [d.array((size, *row), dtype, reduction), ids, segments, weights, d.maybe(d.array((), dtype))]
    attrs = {"encoding": encoding, "reduction": reduction, "wrap_negative": wrap}
    return "EmbeddingBag", inputs, attrs | d.pick({}, {"padding_idx": int(d.rng.integers(-size, size))})


def _scatter(d, rows, row, dtype):
    count, reduction = d.count(rows), d.reduction(dtype)
    stated, initial = d.maybe(np.array(count)), d.maybe(d.array((count, *row), dtype, reduction))
    wrap = d.pick(0, 1)
    index = d.wrapped(d.ids(rows, count), count, wrap and (stated is not None or initial is not None))
    attrs = {"reduction": reduction, "wrap_negative": wrap, "include_initial": d.pick(0, 1)}
    if d.pick(0, 0, 1):
        index, attrs["drop_negative"] = d.index(d.ids(rows, count + 2) - 2), 1
    return [index, stated, initial], attrs


def scatter_reduce(d):
    (rows, row), dtype = d.rows(), d.pick(*NUMBERS)
    target, attrs = _scatter(d, rows, row, dtype)
    data = d.array((rows, *row), dtype, attrs["reduction"])
    return "ScatterReduce", [data, *target, d.maybe(d.array((), dtype))], attrs


def gather_scatter_reduce(d):
    (rows, row), dtype, size = d.rows(), d.pick(*NUMBERS), d.pick(1, 5, 200)
    target, attrs = _scatter(d, rows, row, dtype)
    source = d.wrapped(d.ids(rows, size), size, attrs["wrap_negative"])
    broadcast = [d.pick(1, dim) for dim in row[: d.rng.integers(len(row) + 1)]]
    weights = d.pick(None, *[d.array((rows, *broadcast), dtype, attrs["reduction"])] * 3)
    data = d.array((size, *row), dtype, attrs["reduction"])
    inputs = [data, source, *target, weights if dtype in FLOATS else None, d.maybe(d.array((), dtype))]
    return "GatherScatterReduce", inputs, attrs


def segment_softmax(d):
    rows, row = d.rows()
    segments, encoding = d.segments(rows)
    data = d.array((rows, *row), d.pick(*FLOATS), "softmax")
    return "SegmentSoftmax", [data * data.dtype.type(d.pick(1, 64)), segments], {"encoding": encoding}


def scatter_softmax(d):
    rows, row = d.rows()
    count, wrap = d.count(rows), d.pick(0, 1)
    ids = d.ids(rows, count)
    target = d.pick([d.wrapped(ids, count, wrap), np.array(count)], [d.index(ids)], [ids << 35])
    drops = d.pick({}, {}, {"drop_negative": 1})
    if drops:
        target[0] = d.pick(target[0] - 2, np.where(ids % 3, target[0], -1))
    return (
        "ScatterSoftmax",
        [d.array((rows, *row), d.pick(*FLOATS), "softmax"), *target],
        {"wrap_negative": wrap, **drops},
    )


def search_sorted(d):
    leading, dtype = d.pick((), (), (3,), (2, 5)), d.pick(*NUMBERS)
    size, count = (d.pick(0, 1, 2, 7, 64, d.rng.integers(d.scale // 30)) for _ in range(2))
    sequences, values = (d.array((*leading, n), dtype, "max") for n in (size, count))
    if d.pick(1, 1, 1, 0):
        wide = sequences.astype(np.float64) if dtype in FLOATS else sequences
        sequences = np.take_along_axis(sequences, wide.argsort(), -1)
    values = np.concatenate([values, sequences[..., ::3]], -1)
    return "SearchSorted", [sequences, values], {"right": d.pick(0, 1)}


def _cloud(d, rows, width, dtype):
    """Scattered, on a grid, on a line, a few points repeated, or with non-finite ones."""
    scattered = d.rng.normal(size=(rows, width))
    spoilt = np.where(d.rng.random((rows, width)) < 0.02, d.pick(np.nan, np.inf, -np.inf), scattered)
    kinds = (
        scattered,
        scattered.round(),
        scattered[:, :1].repeat(width, 1),
        scattered[np.arange(rows) % 3],
        spoilt,
    )
    return d.pick(*kinds).astype(dtype)


def _cloud_sizes(d, count):
    return d.rng.multinomial(d.pick(0, 20, *[int(20 * d.scale**0.35)] * 4), d.rng.dirichlet([0.5] * count))


def _cloud_segments(d, lengths, encoding):
    offsets = np.cumsum([0, *lengths])
    return d.index({"lengths": lengths, "offsets": offsets[1:], "starts": offsets[1:-1]}[encoding])


def neighbors(d):
    width, dtype, count = d.pick(0, 1, 2, 2, 3, 3, 5, 19), d.pick(*FLOATS), d.pick(1, 1, 3, 20)
    sizes = [_cloud_sizes(d, count) for _ in range(2)]
    points, queries = (_cloud(d, lengths.sum(), width, dtype) for lengths in sizes)
    if d.pick(0, 1):
        queries, sizes[1] = points, sizes[0]
    encoding = d.pick("lengths", "lengths", "offsets", "starts")
    segments = [_cloud_segments(d, lengths, encoding) for lengths in sizes] if count > 1 else []
    k, radius = {"k": d.pick(1, 3, 16, 17, 40)}, {"radius": d.pick(0.1, 1.0, 0.5 * width)}
    attrs = d.pick(k, k, k | radius, *([radius, {"k": 270}] if len(points) < 400 else []))
    return (
        "Neighbors",
        [points, queries, *segments],
        attrs | {"encoding": encoding, "skip_self": d.pick(0, 1)},
    )


def farthest_points(d):
    lengths, encoding = (
        _cloud_sizes(d, d.pick(1, 1, 3, 20)),
        d.pick("lengths", "lengths", "offsets", "starts"),
    )
    points = _cloud(d, lengths.sum(), d.pick(0, 1, 2, 2, 3, 3, 5, 19), d.pick(*FLOATS))
    segments = _cloud_segments(d, lengths, encoding) if len(lengths) > 1 else None
    count = 1 if segments is None else len(segments) - (encoding == "offsets")
    counts = d.pick(None, None, d.index(d.rng.integers(60, size=count)))
    ratio = d.pick(0.01, 0.1, 0.25, 1.0 if len(points) < 400 else 0.05)
    return "FarthestPoints", [points, segments, counts], {"encoding": encoding, "ratio": ratio}


MAKERS = [
    pack_segments,
    unpack_segments,
    split_by_ref,
    fetch,
    segment_ids,
    interpolate,
    merge_selected_rows,
    segment_reduce,
    segment_mat_mul,
    embedding_bag,
    embedding_bags,
    scatter_reduce,
    gather_scatter_reduce,
    segment_softmax,
    scatter_softmax,
    search_sorted,
    neighbors,
    farthest_points,
    random_programs.group_edges,
    random_programs.message_passing,
]


def random_case(maker, seed, scale=3000):
    op, inputs, attrs = maker(Draw(seed, scale))
    case = Case(f"seed{seed}_scale{scale}", op, inputs, attrs)
    if op in ("SegmentReduce", "ScatterReduce") and attrs["reduction"] in ("max", "min") and seed % 3:
        case.num_outputs = 2
    case.outputs = run_numpy(case)
    case.num_outputs = len(case.outputs)
    if "Softmax" in op:  # Results may be tiny, so only the relative error tells.
        tolerances = {"float32": (2e-5, 1e-36), "float64": (1e-12, 1e-300), "float16": (2e-3, 1e-7)}
        case.tolerance = tolerances.get(inputs[0].dtype.name, (1.6e-2, 1e-36))
    elif op == "MessagePassing":
        case.tolerance = random_programs.tolerance(inputs[-1].dtype)
    elif attrs.get("reduction") == "prod" and inputs[0].dtype == np.float32:
        case.tolerance = (1e-3, 0)
    return case
