"""Bad input, and what the message must say."""

import numpy as np

from tests.support.case import Case
from tests.support.known_answers import INT64_MAX, INT64_MIN, f, i, zeros


def bad(name, op, inputs, error, num_outputs=None, **attrs):
    return Case(name, op, inputs, attrs, error=error, num_outputs=num_outputs)


def _segments():
    rows = zeros(3)
    users = {
        "PackSegments": lambda segments: [segments, rows],
        "SegmentReduce": lambda segments: [rows, segments],
        "SegmentSoftmax": lambda segments: [rows, segments],
        "SegmentMatMul": lambda segments: [zeros(3, 1), segments, zeros(2, 1, 1)],
        "EmbeddingBag": lambda segments: [rows, i([0, 1, 2]), segments],
    }
    for op, inputs in users.items():
        yield bad("sum", op, inputs(i([2, 2])), "lengths that sum to 4, expected 3")
        yield bad("negative", op, inputs(i([4, -1])), "segments[1] is -1, expected a length of at least 0")
        yield bad("wrapping_sum", op, inputs(i([INT64_MAX, INT64_MAX, 5])), "sum to more than")
        yield bad("float_segments", op, inputs(f([3])), "segments has type float32, expected int32 or int64")
        yield bad("no_offsets", op, inputs(i([])), "segments is empty", encoding="offsets")
        for encoding in ("offsets", "starts"):
            kind = {"encoding": encoding}
            yield bad(f"{encoding}_fall", op, inputs(i([0, 2, 1])), "[2] is 1, expected at least 2", **kind)
            yield bad(f"{encoding}_past", op, inputs(i([0, 4])), "[1] is 4, expected at most 3", **kind)
            yield bad(f"{encoding}_below", op, inputs(i([INT64_MIN, 0])), "expected at least 0", **kind)


def _moving():
    op, pair = "PackSegments", [i([1, 3]), zeros(4)]
    too_long = "segments[1] has length 3, expected at most 2"
    yield bad("overflow", op, pair, too_long, max_length=2, on_overflow="error")
    yield bad("pad_type", op, [*pair, i(0)], "pad_value has type int64, expected float32")
    yield bad("pad_rank", op, [*pair, f([0])], "pad_value has shape [1], expected rank 0")
    yield bad("scalar_data", op, [i([1]), f(0)], "data has shape [], expected rank 1 or more")
    yield bad("beyond_memory", op, pair, "is too large", max_length=2**50)
    yield bad("beyond_64_bits", op, pair, "overflows 64 bits", max_length=2**62)
    yield bad("flag", op, pair, "attribute pad_minf is 2, expected 0 or 1", pad_minf=2)
    yield bad("choice", op, pair, "is 'clip', expected truncate or error", on_overflow="clip")
    op = "UnpackSegments"
    yield bad("too_long", op, [i([1, 3]), zeros(2, 2)], too_long)
    yield bad("starts", op, [i([0]), zeros(1, 2)], "expected lengths or offsets", encoding="starts")
    yield bad("beyond_memory", "SegmentIds", [i([2**50])], "is too large")
    yield bad("wrapping_sum", "SegmentIds", [i([2**62] * 4)], "sum to more than")
    yield bad("falling", "SegmentIds", [i([3, 2])], "[1] is 2, expected at least 3", encoding="offsets")
    yield bad("wrapping_sum", "SplitByRef", [zeros(0)], "sums to more than", 4, sections=[2**62] * 4)
    yield bad("type", "Fetch", [zeros(2)], "X has type float32, expected int64", data_type=7)
    yield bad("dims", "Fetch", [zeros(2, 3)], "X has shape [2, 3], expected [?, 4]", dims=[-1, 4])
    yield bad("rank", "Fetch", [zeros(2)], "X has shape [2], expected []", dims=[])
    yield bad("col", "Fetch", [zeros(2)], "col is 65536, expected at most 65535", col=65536)
    op, image = "Interpolate", zeros(1, 1, 2, 2)
    yield bad("integers", op, [image.astype(np.int32), f(2)], "expected a float type", mode="area")
    yield bad("empty_axis", op, [zeros(1, 1, 0, 2), None, i([2, 2])], "no empty spatial axis")
    yield bad("huge_scale", op, [image, f(1e30)], "scale 1e+30 takes axis 2 of X from 2 to 2e+30")
    yield bad("beyond_memory", op, [image, f(1e8)], "is too large")
    yield bad("beyond_64_bits", op, [image, None, i([2**40] * 2)], "overflows 64 bits")


def _reducing():
    op, table = "EmbeddingBag", zeros(3, 2)
    yield bad(
        "first_position", op, [table, i([[0, 1], [3, 9]])], "indices[1, 0] is 3, expected an index in [0, 3)"
    )
    yield bad("wrapped", op, [table, i([[-4]])], "is -4, expected an index in [-3, 3)", wrap_negative=1)
    yield bad("outside_bags", op, [table, i([0, 7]), i([0, 1])], "indices[1] is 7", encoding="offsets")
    yield bad("zero_width", op, [zeros(3, 0), i([[5]])], "is 5")
    yield bad("no_segments", op, [table, i([0])], "expected rank 2 without segments")
    yield bad("both", op, [table, i([[0]]), i([1])], "expected rank 1 with segments")
    yield bad(
        "padding", op, [table, i([[0]])], "padding_idx is 3, expected an index in [-3, 3)", padding_idx=3
    )
    for op in ("SegmentReduce", "ScatterReduce"):
        message = "attribute reduction is 'sum', expected max or min with output arg"
        yield Case("arg_of_a_sum", op, [zeros(0), i([])], error=message, num_outputs=2)
    yield bad("integer_mean", "SegmentReduce", [i([1]), i([1])], "with reduction mean", reduction="mean")
    for op, inputs in {
        "ScatterReduce": lambda *rest: [zeros(2), *rest],
        "GatherScatterReduce": lambda *rest: [zeros(2), i([0, 1]), *rest],
        "ScatterSoftmax": lambda *rest: [zeros(2), *rest],
    }.items():
        yield bad("past", op, inputs(i([0, 2]), i(2)), "index[1] is 2, expected an index in [0, 2)")
        yield bad(
            "inferred", op, inputs(i([0, -1])), "is -1, expected an index of at least 0", wrap_negative=1
        )
        past = "index[1] is 2, expected an index in [0, 2)"
        yield bad("past_when_dropping", op, inputs(i([-9, 2]), i(2)), past, drop_negative=1)
        yield bad("extreme", op, inputs(i([INT64_MIN, 0]), i(2)), "[-2, 2)", wrap_negative=1)
        yield bad("count", op, inputs(i([0, 0]), i(-2)), "num_segments is -2, expected at least -1")
        yield bad("count_rank", op, inputs(i([0, 0]), i([2])), "num_segments has shape [1], expected rank 0")
        yield bad("index_size", op, inputs(i([0])), "index has shape [1], expected [2]")
        if op != "ScatterSoftmax":
            yield bad("disagree", op, inputs(i([0, 0]), i(3), zeros(2)), "num_segments is 3, expected 2")
            yield bad(
                "initial", op, inputs(i([0, 0]), None, zeros(2, 1)), "initial has shape [2, 1], expected [2]"
            )
            yield bad("beyond_memory", op, inputs(i([0, 2**50])), "is too large")
            yield bad("greatest", op, inputs(i([0, INT64_MAX])), f"index[1] is {INT64_MAX}")
    op, edges = "GatherScatterReduce", [i([0]), i([0]), None, None]
    yield bad("source", op, [zeros(2), i([2]), i([0])], "source[0] is 2, expected an index in [0, 2)")
    yield bad("weights", op, [zeros(1, 4), *edges, zeros(1, 2)], "weights has shape [1, 2]")
    yield bad("weights_rank", op, [zeros(1), *edges, zeros(1, 1)], "weights has shape [1, 1]")
    yield bad("integer_weights", op, [i([1]), *edges, i([1])], "expected a float type with weights")
    op, rows = "SegmentMatMul", [zeros(3, 2), i([1, 2])]
    yield bad("matrices", op, [*rows, zeros(3, 2, 4)], "weights has shape [3, 2, 4], expected [2, 2, 4]")
    yield bad("inner", op, [*rows, zeros(2, 4, 2)], "weights has shape [2, 4, 2], expected [2, 2, 2]")
    yield bad("bias", op, [*rows, zeros(2, 2, 4), zeros(1, 4)], "bias has shape [1, 4], expected [2, 4]")
    yield bad("beyond_memory", op, [zeros(2**30, 0), i([2**30]), zeros(1, 0, 2**30)], "is too large")
    yield bad("height", "MergeSelectedRows", [i([0]), zeros(1)], "expected at least -1", height=-2)
    yield bad("type", "MergeSelectedRows", [i([0]), np.uint8([1])], "values has type uint8")


CASES = [*_segments(), *_moving(), *_reducing()]
