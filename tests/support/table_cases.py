"""Known answers, refusals and random calls of EmbeddingBags."""

import numpy as np

from onnx_segops.kernels import rowwise
from tests.support.case import BFLOAT16, Case
from tests.support.known_answers import INF, INT64_MAX, INT64_MIN, NAN, case, f, i, zeros
from tests.support.refusals import bad

OP = "EmbeddingBags"
OWN = [None] * 4
NARROW, WIDE = f([[1], [5], [9]]), f([[1, 2], [30, 40]])


def stored(values, terms, dtype):
    return np.hstack([np.uint8(values), np.array(terms, dtype).view(np.uint8)])


# These stand for [[1, 128.5], [-3, -7]] and [[1.5, 8.5, 2, 1], [-2, -2, -8, -6]].
INT8 = stored([[0, 255], [1, 3]], [[0.5, 1], [-2, -1]], "<f4")
INT4 = stored([[0xF1, 0x02], [0x00, 0x23]], [[0.5, 1], [-2, -2]], "<f2")


def _answers():
    ids, answer = i([0, 1, 2, 1, 1]), f([[6, 0, 0], [9, 60, 80]])
    for encoding, segments in {
        "lengths": [2, 1, 0, 2],
        "offsets": [0, 2, 3, 3, 5],
        "starts": [0, 2, 3, 3],
    }.items():
        yield case(encoding, OP, [ids, i(segments), None, None, NARROW, WIDE], answer, encoding=encoding)
    own = [NARROW, i([0, 1, 2]), np.int32([2, 1]), WIDE, np.int32([1, 1]), i([0, 2])]
    yield case("own_inputs", OP, [*OWN, *own], answer)
    mixed = [*own[:4], i([-1, 1]), i([0, 0, 2])]
    yield case("own_encodings", OP, [*OWN, *mixed], answer, encodings=[0, 1], wraps=[0, 1])
    yield case("sections", OP, [*OWN, *own[:5], i([2])], answer[:, :1], f([[60, 80]]), sections=[1, 1])
    joined = [ids, i([2, 1, 0, 2]), f([1, 2, 3, 4, -1]), f([7, NAN]), NARROW, WIDE]
    yield case("weights", OP, joined, f([[5.5, NAN, NAN], [27, 120, 160]]), reductions=[1, 2])
    yield case("joined_sections", OP, joined, f([[11], [27]]), f([[NAN] * 2, [90, 120]]), sections=[1, 1])
    rows = [NARROW, i([[0, 2], [2, 2]]), f([[2, 1], [1, 1]]), WIDE, i([[-1], [0]])]
    attrs = {"segmented": [0, 0], "weighted": [1, 0], "padding_rows": [2, -1], "wrap_negative": 1}
    yield case("padding", OP, [*OWN, *rows], f([[2, 30, 40], [0, 1, 2]]), reduction="mean", **attrs)
    outside = [i([99, 0, 1, -7]), i([1, 2, 3]), None, None, NARROW, WIDE]
    yield case("in_no_bag", OP, outside, f([[1, 30, 40]]), encoding="offsets")
    yield case("no_bags", OP, [i([]), i([]), None, None, NARROW, INT4], zeros(0, 5), bits=[0, 4])
    hollow = [i([1]), i([0, 1, 0]), None, None, zeros(0, 2), zeros(2, 0), INT8[:, 2:]]
    yield case("no_rows_or_columns", OP, hollow, f([[1, 1]]), bits=[0, 0, 8], reduction="prod")
    both = [i([0, 1, 0, 1]), i([2, 2]), None, None, INT8, INT4]
    for reduction, row in {
        "sum": [-2, 121.5, -0.5, 6.5, -6, -5],
        "mean": [-1, 60.75, -0.25, 3.25, -3, -2.5],
        "max": [1, 128.5, 1.5, 8.5, 2, 1],
        "min": [-3, -7, -2, -2, -8, -6],
        "prod": [-3, -899.5, -3, -17, -16, -6],
    }.items():
        yield case(f"quantized_{reduction}", OP, both, f([row]), bits=[8, 4], reduction=reduction)
    terms = [[2**-24, 0], [1, -INF], [NAN, 0], [-65504, 2**-14]]
    odd = [stored([[0x11]] * 4, terms, "<f2"), stored([[1]] * 4, terms, "<f4")]
    inputs = [i([0, 1, 2, 3] * 2), i([1] * 8), None, None, *odd]
    yield case("odd_scales", OP, inputs, f(terms).sum(1)[:, None].repeat(3, 1), bits=[4, 8], reduction="max")
    halves = [i([0] * 600), i([300, 300]), None, None, np.float16([[1000]]), np.array([[256]], BFLOAT16)]
    yield case("half_types", OP, halves, f([[300_000, 76_800]]))
    for dtype in (np.dtype("e"), BFLOAT16):
        typed = [*joined[:2], *(array.astype(dtype) for array in joined[2:4]), NARROW, INT8]
        results = f([[11], [27]]).astype(dtype), f([[NAN] * 2, [-9, -21]]).astype(dtype)
        yield case(f"{dtype}_results", OP, typed, *results, sections=[1, 1], bits=[0, 8])


def _refusals():
    def joined(ids=(0, 1), segments=(1, 1), second=WIDE):
        return [i(ids), i(segments), None, None, NARROW, second]

    def own(ids=(0, 1), segments=(1, 1), *more):
        return [*OWN, NARROW, i([0, 2]), i([1, 1]), WIDE, i(ids), i(segments), *more]

    for name, inputs, error, attrs in [
        ("index", joined([2, 2]), "table 1: indices[1] is 2, expected an index in [0, 2)", {}),
        ("negative", own([0, -1]), "table 1: indices[1] is -1, expected an index in [0, 2)", {}),
        ("own_wrap", own([0, -1]), "table 1: indices[1] is -1", {"wraps": [1, 0]}),
        ("wrapped", own([INT64_MIN, -3]), "expected an index in [-2, 2)", {"wrap_negative": 1}),
        ("no_columns", joined([0, 5], second=zeros(2, 0)), "table 1: indices[1] is 5", {}),
        ("no_rows", joined(second=zeros(0, 2)), "expected an index in [0, 0)", {}),
        ("in_a_row", [*OWN, WIDE, i([[0, 1], [2, 0]])], "table 0: indices[1, 0] is 2", {"segmented": [0]}),
        ("sum", joined(segments=[1, 2]), "lengths that sum to 3, expected 2", {}),
        ("own_sum", own(segments=[1, 0]), "table 1: segments has lengths that sum to 1, expected 2", {}),
        ("length", joined(segments=[3, -1]), "segments[1] is -1, expected a length", {}),
        ("wrapping_sum", joined(segments=[INT64_MAX, INT64_MAX, 2, 2]), "sum to more than", {}),
        (
            "fall",
            joined(segments=[0, 2, 1]),
            "segments[2] is 1, expected at least 2",
            {"encoding": "offsets"},
        ),
        ("past", own(segments=[0, 3]), "table 1: segments[1] is 3, expected at most", {"encoding": "starts"}),
        ("no_offsets", joined(segments=[]), "segments is empty", {"encoding": "offsets"}),
        ("uneven", joined(segments=[1, 1, 0]), "describes 3 bags, expected a multiple of 2", {}),
        ("batch", own(segments=[2]), "table 1: has 1 bags, expected 2", {}),
        ("no_segments", [i([0]), None, None, None, WIDE], "only one of indices and segments", {}),
        ("stray_weights", [None, None, f([1]), None, *own()[4:]], "weights without indices", {}),
        ("flags", joined(), "weighted or encodings beside indices", {"weighted": [0, 0]}),
        ("tensors", own()[:-1], "has 5 tensors, expected 6", {}),
        ("list", joined(), "attribute reductions has 1 values, expected 2", {"reductions": [0]}),
        ("sections", joined(), "attribute sections sums to 3, expected 2", {"sections": [3]}),
        ("empties", [*joined()[:3], f([0]), NARROW, WIDE], "empty_values has shape [1], expected [2]", {}),
        ("bits", joined(), "table 1: bits is 2, expected 0, 4 or 8", {"bits": [0, 2]}),
        ("no_bits", joined(second=INT8), "table has type uint8, expected float32, float16 or bfloat16", {}),
        ("float_bits", joined(), "table 0: table has type float32, expected uint8", {"bits": [8, 0]}),
        ("float64", joined(second=np.zeros((2, 2))), "tensors[1] has type float64", {}),
        ("short_rows", joined(second=INT4), "rows of 6 bytes, expected at least 8", {"bits": [0, 8]}),
        ("flat_table", joined(second=zeros(2)), "table 1: table has shape [2], expected rank 2", {}),
        ("padding", joined(), "padding_rows is 2, expected -1 or a row in [0, 2)", {"padding_rows": [2, 2]}),
        ("float_ids", [*OWN, WIDE, f([0]), i([1])], "table 0: indices has type float32", {}),
        ("ids_rank", [*OWN, WIDE, i([[0]]), i([1])], "indices has shape [1, 1], expected rank 1", {}),
        ("weights", own([0, 1], [1, 1], f([1])), "table 1: weights has shape [1]", {"weighted": [0, 1]}),
        ("half_weights", own([0, 1], [1, 1], np.float16([1, 1])), "expected float32", {"weighted": [0, 1]}),
        ("int_weights", own([0, 1], [1, 1], i([1, 1])), "weights has type int64", {"weighted": [0, 1]}),
    ]:
        yield bad(name, OP, inputs, error, **attrs)


def _table(d, height, reduction):
    width, bits = d.pick(0, 2, 2, 6, 8, 16, 18, 32, 48, 64, 100, 130, 300), d.pick(0, 0, 8, 4)
    width += 0 if bits == 4 else d.pick(0, 0, 1)
    if not bits:
        return d.array((height, width), np.dtype(d.pick("f", "f", "e", BFLOAT16)), reduction), 0
    values = d.rng.integers(256, size=(height, width * bits // 8))
    terms = d.rng.integers(-4, 5, (height, 2)) / 16
    if reduction == "prod":  # Each value is 1 or -1.
        values, terms = values & (0x11 if bits == 4 else 1), [[2, -1]] * height
    table = stored(values, terms, "<f4" if bits == 8 else "<f2")
    assert table.shape[1] == rowwise.row_bytes(width, bits)
    return table, bits


def embedding_bags(d):
    count, is_joined, wrap = d.pick(1, 2, 3, 5), d.pick(0, 1), d.pick(0, 1)
    most, encoding = d.scale // 32, d.pick("lengths", "offsets", "starts")
    bags, reductions = d.count(most // 8), [d.pick(0, 0, 0, 1, 1, 2, 3, 4) for _ in range(count)]
    attrs = {"encoding": encoding, "wrap_negative": wrap, "reductions": reductions}
    attrs |= {"bits": [], "padding_rows": [], "segmented": [], "weighted": []}

    def segments(lengths):
        offsets = np.append(0, np.cumsum(lengths))
        return d.index({"lengths": lengths, "offsets": offsets, "starts": offsets[:-1]}[encoding])

    dtype = np.dtype(d.pick("f", "f", "f", "e", BFLOAT16))

    def weights(shape, is_product):
        return d.rng.choice(f([1, -1] if is_product else [0.5, -1, 2, 0]), shape).astype(dtype)

    tensors, all_ids, all_lengths = [], [], []
    for code in reductions:
        height, size = d.pick(1, 5, 200, d.scale // 50), int(d.pick(most, d.rng.integers(most), 3))
        table, bits = _table(d, height, ("sum", "mean", "max", "min", "prod")[code])
        is_segmented, is_weighted = is_joined or d.pick(0, 1, 1), d.pick(0, 1)
        ids = d.ids(size, height) if is_segmented else d.ids(size // bags * bags, height).reshape(bags, -1)
        all_ids.append(d.wrapped(ids, height, wrap))
        all_lengths.append(np.bincount(d.ids(size, bags), minlength=bags))
        own = [all_ids[-1], *[segments(all_lengths[-1])] * is_segmented]
        tensors += [table] if is_joined else [table, *own, *[weights(ids.shape, code == 4)] * is_weighted]
        padding = d.pick(-1, -1, int(d.rng.integers(height)))
        for name, value in zip(list(attrs)[3:], (bits, padding, is_segmented, is_weighted), strict=True):
            attrs[name].append(value)
    shared = [None] * 3
    if is_joined:
        del attrs["segmented"], attrs["weighted"]
        ids = np.concatenate(all_ids)
        shared = [ids, segments(np.concatenate(all_lengths)), d.maybe(weights(ids.shape, 4 in reductions))]
    if count > 1 and d.pick(0, 1):
        attrs["sections"] = [1, count - 1]
    empties = d.array((count,), dtype)
    return OP, [*shared, d.maybe(empties) if dtype == "f" else empties, *tensors], attrs


CASES: list[Case] = [*_answers(), *_refusals()]
