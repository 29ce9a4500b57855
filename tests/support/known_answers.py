"""Small cases whose answers follow from the specification, of the kinds that break other implementations."""

import numpy as np

from tests.support.case import ANY, FLOATS, NUMBERS, Case

INF, NAN = np.inf, np.nan
INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


def f(values):
    return np.array(values, np.float32)


def i(values):
    return np.array(values, np.int64)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def case(name, op, inputs, *outputs, **attrs):
    return Case(name, op, inputs, attrs, list(outputs))


def _packing():
    op = "PackSegments"
    yield case("only_padding", op, [i([0, 0]), f([])], zeros(2, 3), np.zeros((2, 3), bool), max_length=3)
    mask = np.array([[True, True], [True, False]])
    yield case("truncation", op, [i([3, 1]), f([1, 2, 3, 4])], f([[1, 2], [4, 0]]), mask, max_length=2)
    yield case("limit_zero", op, [i([3, 1]), f([1, 2, 3, 4])], zeros(2, 0), max_length=0)
    yield case("fits", op, [i([2, 1]), f([1, 2, 3])], f([[1, 2], [3, 0]]), max_length=2, on_overflow="error")
    yield case("pad_value", op, [i([1, 2]), f([1, 2, 3]), f(-1)], f([[1, -1], [2, 3]]))
    yield case("pad_value_wins", op, [i([1, 2]), f([1, 2, 3]), f(7)], f([[1, 7], [2, 3]]), pad_minf=1)
    yield case("offsets", op, [i([1, 2, 4]), f([1, 2, 3, 4, 5])], f([[2, 0], [3, 4]]), encoding="offsets")
    yield case("starts", op, [i([1, 2]), f([1, 2, 3, 4])], f([[2, 0], [3, 4]]), encoding="starts")
    yield case("no_starts", op, [i([]), f([1, 2])], zeros(0, 0), encoding="starts")
    yield case("zero_width", op, [i([2, 1]), zeros(3, 0)], zeros(2, 2, 0), mask)
    for t in ANY:
        data, low = np.ones(3, t), -INF if t in FLOATS else 0
        packed = np.array([[1, low], [1, 1]]).astype(t)
        yield case(f"pad_minf_{t}", op, [i([1, 2]), data], packed, pad_minf=1)
        yield case(f"type_{t}", "UnpackSegments", [i([1, 2]), packed], data)
        yield case(f"type_{t}", "SplitByRef", [packed], packed[:1], packed[1:], num=2)
        yield case(f"type_{t}", "Fetch", [packed], packed)
        yield case(f"type_{t}", "Interpolate", [packed[None], f(2)], packed[None].repeat(2, 2))
    yield case(
        "offsets", "UnpackSegments", [i([5, 6, 8]), f([[1, 0], [2, 3]])], f([1, 2, 3]), encoding="offsets"
    )
    yield case("clips", "UnpackSegments", [i([INT64_MAX] * 2), f([[1], [2]])], f([1, 2]), max_length=1)
    yield case("empty_section", "SplitByRef", [f([1, 2])], f([1]), f([]), f([2]), sections=[1, 0, 1])
    yield case("no_rows", "SplitByRef", [zeros(0, 2)], zeros(0, 2), zeros(0, 2), num=2)
    yield case("many_parts", "SplitByRef", [f(range(19))], *(f([k]) for k in range(19)), num=19)
    yield case("matching", "Fetch", [zeros(2, 3)], zeros(2, 3), data_type=1, dims=[-1, 3], col=65535)
    yield case("scalar", "Fetch", [f(3)], f(3), dims=[])
    yield case("lengths", "SegmentIds", [i([2, 0, 1])], i([0, 0, 2]))
    yield case("offsets", "SegmentIds", [i([3, 4, 4, 6])], i([0, 2, 2]), encoding="offsets")
    yield case("none", "SegmentIds", [i([])], i([]))


def _interpolation():
    op, ramp = "Interpolate", f([[[0, 1]]])
    yield case("scale_0d", op, [ramp, f(2)], f([[[0, 0.25, 0.75, 1]]]), mode="linear")
    yield case("align_mode", op, [ramp, f([2])], f([[[0, 0.5, 1, 1]]]), mode="linear", align_mode=1)
    yield case("corners", op, [ramp, None, i([3])], f([[[0, 0.5, 1]]]), mode="linear", align_corners=1)
    yield case("one_output", op, [ramp, None, i([1])], f([[[0]]]), mode="linear")
    yield case("same_size", op, [f([[[INF, 1]]]), f(1.2)], f([[[INF, 1]]]), mode="linear")
    yield case("float32_size", op, [zeros(1, 1, 10), f(0.7)], zeros(1, 1, 7))
    yield case("no_batch", op, [zeros(0, 3, 2, 2), f(2)], zeros(0, 3, 4, 4), mode="bicubic")
    yield case("no_channels", op, [zeros(2, 4, 0), f(0.5)], zeros(2, 2, 0), mode="area", data_format="NWC")
    yield case("area", op, [f([[[1], [2], [6]]]), f(0.7)], f([[[1.5], [4]]]), mode="area", data_format="NWC")


def _bags():
    op, table, ids = "EmbeddingBag", f([1, 5, 9]), i([0, 1, 2])
    yield case("repeated_offsets", op, [table, ids, i([0, 2, 2])], f([6, 0, 9]), encoding="starts")
    for reduction, answer in {"sum": 6, "mean": 3, "max": 5, "min": 1, "prod": 5}.items():
        attrs = {"encoding": "offsets", "reduction": reduction}
        yield case(f"rows_past_the_end_{reduction}", op, [table, ids, i([0, 2])], f([answer]), **attrs)
    for reduction, answer in {"sum": -3, "mean": -1.5, "max": 2, "min": -5, "prod": -10}.items():
        inputs = [table, i([[0, 1]]), None, f([[2, -1]])]
        yield case(f"weighted_{reduction}", op, inputs, f([answer]), reduction=reduction)
    padded = [table, i([2, 0, 2, 1, 2]), i([4, 1]), None, f(-7)]
    yield case("padding", op, padded, f([3, -7]), reduction="mean", padding_idx=-1)
    yield case("wrapped_padding", op, [table, i([[-1, -3, 2]])], f([1]), wrap_negative=1, padding_idx=2)
    yield case(
        "padding_and_weights", op, [table, i([[0, 1, 2]]), None, f([[NAN, 2, 3]])], f([37]), padding_idx=0
    )
    yield case("no_columns", op, [table, np.zeros((2, 0), np.int32)], f([1, 1]), reduction="prod")
    yield case("no_table", op, [zeros(0, 2), i([]), i([0])], zeros(1, 2))


def _reductions():
    op = "SegmentReduce"
    yield case("no_rows", op, [zeros(0, 6), i([0, 0])], zeros(2, 6))
    yield case("no_segments", op, [zeros(0, 6), i([])], zeros(0, 6))
    yield case("endless_zero_width", op, [zeros(2**40, 0), i([2**40])], zeros(1, 0))
    yield case("empty_value", op, [f([2]), i([0, 1]), f(-INF)], f([-INF, 2]), reduction="max")
    yield case("infinite_max", op, [f([-INF]), i([1, 0])], f([-INF, 0]), reduction="max")
    for reduction in ("max", "min"):
        data = f([NAN, 1, 2, 1, NAN, 2, 1, 2, NAN])
        yield case(f"nan_{reduction}", op, [data, i([3, 3, 3])], f([NAN] * 3), reduction=reduction)
        yield case(
            f"arg_nan_{reduction}", op, [f([1, NAN, NAN]), i([3])], f([NAN]), i([1]), reduction=reduction
        )
    ties = [f([[9, 9], [5, -INF], [7, -INF], [7, -INF], [9, 9]]), i([1, 4, 4])]
    answer = f([[7, -INF], [0, 0]]), i([[2, 1], [5, 5]])
    yield case("arg", op, ties, *answer, reduction="max", encoding="offsets")
    yield case("arg_no_rows", op, [zeros(0, 2), i([0])], zeros(1, 2), i([[0, 0]]), reduction="min")
    yield case("exact_integers", op, [i([2**60, 1]), i([2])], i([2**60 + 1]))
    yield case("integers_wrap", op, [i([INT64_MAX, 1]), i([2])], i([INT64_MIN]))
    yield case("int32_wraps", op, [np.int32([2**16, 2**16]), i([2])], np.int32([0]), reduction="prod")
    for t in FLOATS[2:]:
        yield case(f"accumulates_wide_{t}", op, [np.ones(4096, t), i([4096])], np.array([4096], t))

    op = "ScatterReduce"
    yield case("mean", op, [f([1, 3, 5]), i([0, 0, 1])], f([2, 5]), reduction="mean")
    lows = [f([-3, -1]), i([0, 0]), None, f([0, 0])]
    yield case("negative_maxima", op, lows, f([-1, 0]), reduction="max", include_initial=0)
    yield case("initial_included", op, lows, f([0, 0]), reduction="max")
    yield case("initial_counts", op, [f([1, 2]), i([0, 0]), i(2), f([6, 8])], f([3, 8]), reduction="mean")
    yield case("initial_wins", op, [f([1]), i([0]), i(-1), f([6, 8]), f(9)], f([1, 8]), include_initial=0)
    yield case("count_follows_the_index", op, [f([1, 1]), i([0, 4])], f([1, 0, 0, 0, 1]))
    yield case("minus_one_is_omitted", op, [f([1, 2]), i([1, 1]), i(-1)], f([0, 3]))
    yield case("wraps", op, [f([1, 2]), i([-1, 2]), i(3)], f([0, 0, 3]), wrap_negative=1)
    yield case("arg", op, [f([5, 7, 7]), i([0, 0, 0]), i(3)], f([7, 0, 0]), i([1, 3, 3]), reduction="max")
    for name, shape in {"elements": (-1,), "rows": (-1, 1, 2)}.items():
        data, start, least, rows = (
            np.repeat(values, abs(shape[-1])).reshape(shape)
            for values in (i([4, 2, 3, 0]), i([1, 2, 9, 9]), i([1, 2, 3, 9]), i([4, 1, 2, 4]))
        )
        inputs = [data, i([0, 1, 2, -1]), None, start]
        yield case(f"arg_initial_{name}", op, inputs, least, rows, reduction="min", drop_negative=1)
    drops = {"drop_negative": 1, "wrap_negative": 1}
    yield case("drops", op, [f([NAN, 2, 4, 8]), i([-1, 1, INT64_MIN, 1]), i(3)], f([0, 10, 0]), **drops)
    yield case(
        "drops_from_a_mean", op, [f([[1, 1], [2, 4]]), i([-1, 0])], f([[2, 4]]), reduction="mean", **drops
    )
    yield case("drops_all", op, [zeros(2, 3), i([-2, -3])], zeros(0, 3), **drops)
    yield case("no_rows", op, [zeros(0, 2), i([])], zeros(0, 2))
    yield case("endless_zero_width", op, [zeros(1, 0), i([2**40])], zeros(2**40 + 1, 0))

    op, nodes = "GatherScatterReduce", f([[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
    edges = [nodes, i([0, -1]), i([0, 0]), None, None]
    yield case("heads", op, [*edges, f([[[1], [0]], [[0], [2]]])], f([[[1, 2], [14, 16]]]), wrap_negative=1)
    yield case("left_aligned", op, [*edges, f([[1, 0], [0, 2]])], f([[[1, 2], [14, 16]]]), wrap_negative=1)
    yield case("channels", op, [*edges, f([[[1, 0]], [[0, 2]]])], f([[[1, 12], [3, 16]]]), wrap_negative=1)
    edges = [f([1, 2]), i([0, -1]), i([-1, 0]), i(2), None, f([NAN, 3])]
    yield case("drops_by_index_and_wraps_source", op, edges, f([6, 0]), **drops)

    op = "MergeSelectedRows"
    rows, sums = i([INT64_MAX, -5, INT64_MIN, -5]), f([4, 0, 3])
    yield case("any_row", op, [rows, f([3, 1, 4, -1])], i([INT64_MIN, -5, INT64_MAX]), sums)
    yield case("huge_height", op, [i([2**61, 1]), f([1, 2])], i([1, 2**61]), f([2, 1]), height=2**62)
    for t in NUMBERS:
        inputs = [np.int32([7, 2, 7]), np.array([1, 2, 3], t)]
        yield case(f"type_{t}", op, inputs, np.int32([2, 7]), np.array([2, 4], t))


def _products():
    op, matrices, bias = "SegmentMatMul", f([[[1], [2]], [[NAN], [NAN]], [[3], [0]]]), f([[10], [NAN], [20]])
    rows = f([[1, 1], [2, 0], [1, 5]])
    for t in FLOATS:
        inputs = [rows.astype(t), i([2, 0, 1]), matrices.astype(t), bias.astype(t)]
        yield case(f"type_{t}", op, inputs, np.array([[13], [12], [23]], t))
    outside = [f([[NAN, 1], [2, 0], [INF, 5]]), i([1, 2, 2, 2]), matrices, bias]
    yield case("rows_outside", op, outside, f([[0], [12], [0]]), encoding="offsets")
    yield case("starts", op, [rows, np.int32([0, 1, 1]), matrices], f([[3], [6], [3]]), encoding="starts")
    yield case("no_rows", op, [zeros(0, 2), i([0, 0, 0]), matrices], zeros(0, 1))
    wide = [
        np.arange(24, dtype=np.float32).reshape(3, 8),
        i([2, 1]),
        np.eye(8, dtype=np.float32).reshape(2, 4, 8),
    ]
    yield case(
        "transposed", op, wide, f([[0, 1, 2, 3], [8, 9, 10, 11], [20, 21, 22, 23]]), transposed_weights=1
    )
    yield case("no_segments", op, [rows, i([1]), zeros(0, 2, 4)], zeros(3, 4), encoding="offsets")
    yield case("no_columns", op, [rows, i([3]), zeros(1, 2, 0)], zeros(3, 0))
    yield case("no_terms", op, [zeros(2, 0), i([1, 0, 1]), zeros(3, 0, 1), bias], f([[10], [20]]))
    for t in FLOATS[2:]:
        ones = [np.ones((1, 4096), t), i([1]), np.ones((1, 4096, 1), t)]
        yield case(f"accumulates_wide_{t}", op, ones, np.array([[4096]], t))


def _softmaxes():
    columns = f([[1000, -INF, NAN, INF, -INF], [1000, -INF, 0, 0, 0]])
    answer = f([[0.5, NAN, NAN, NAN, 0], [0.5, NAN, NAN, NAN, 1]])
    yield case("non_finite", "SegmentSoftmax", [columns, i([2])], answer)
    yield case("non_finite", "ScatterSoftmax", [columns, i([3, 3])], answer)
    yield case("non_finite_column", "SegmentSoftmax", [columns.T.ravel(), i([2] * 5)], answer.T.ravel())
    yield case("overflow", "SegmentSoftmax", [f([1000, 1000]), i([2])], f([0.5, 0.5]))
    outside = [f([NAN, 1, 1, 4]), i([1, 3, 3])]
    yield case("rows_outside", "SegmentSoftmax", outside, f([0, 0.5, 0.5, 0]), encoding="offsets")
    yield case("huge_ids", "ScatterSoftmax", [f([1, 2, 1]), i([INT64_MAX, 0, INT64_MAX])], f([0.5, 1, 0.5]))
    yield case("wraps", "ScatterSoftmax", [f([1, 1]), i([-1, 4]), i(5)], f([0.5, 0.5]), wrap_negative=1)
    for name, (target, answer) in {
        "drops": ([i([1, -1, 1]), i(2)], [0.5, 0, 0.5]),
        "drops_among_huge_ids": ([i([INT64_MAX, INT64_MIN, INT64_MAX])], [0.5, 0, 0.5]),
        "drops_all": ([i([-1, -2, -1]), i(0)], [0, 0, 0]),
    }.items():
        yield case(name, "ScatterSoftmax", [f([1, NAN, 1]), *target], f(answer), drop_negative=1)
    yield case("no_rows", "ScatterSoftmax", [zeros(0, 3), i([])], zeros(0, 3))


CASES = [*_packing(), *_interpolation(), *_bags(), *_reductions(), *_products(), *_softmaxes()]
