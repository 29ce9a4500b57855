"""Known answers and refusals of SearchSorted, Neighbors and FarthestPoints."""

import numpy as np

from tests.support.case import FLOATS, NUMBERS
from tests.support.known_answers import INF, INT64_MAX, INT64_MIN, NAN, case, f, i, zeros
from tests.support.refusals import bad


def line(*positions):
    return f(positions).reshape(-1, 1)


def _searches():
    op = "SearchSorted"
    for t in NUMBERS:
        yield case(f"type_{t}", op, [np.array([1, 3, 3, 7], t), np.array([3, 0, 9], t)], i([1, 0, 4]))
    yield case("right", op, [f([1, 3, 3, 7]), f([[3, 0], [9, 7]])], i([[3, 0], [4, 4]]), right=1)
    yield case("rows", op, [f([[1, 2], [5, 6]]), f([[2, 5, 0], [2, 6, 7]])], i([[1, 2, 0], [0, 1, 2]]))
    yield case("scalar", op, [f([1, 2]), f(1.5)], i(1))
    special = [f([-INF, -0.0, 0, INF, NAN, NAN]), f([NAN, INF, 0, -0.0, -INF] * 2)]
    yield case("non_finite", op, special, i([4, 3, 1, 1, 0] * 2))
    yield case("non_finite_right", op, special, i([6, 4, 3, 3, 1] * 2), right=1)
    yield case("exact", op, [i([INT64_MIN, INT64_MAX - 1, INT64_MAX]), i([INT64_MAX, INT64_MIN])], i([2, 0]))
    yield case("no_elements", op, [zeros(2, 0), f([[1], [NAN]])], i([[0], [0]]), right=1)
    yield case("no_values", op, [zeros(2, 3), zeros(2, 0)], i([[], []]))
    yield bad("rows", op, [zeros(2, 3), zeros(3, 3)], "values has shape [3, 3], expected [2, ?]")
    yield bad("rank", op, [zeros(2, 3), zeros(2)], "values has shape [2], expected [2, ?]")
    yield bad("scalar", op, [zeros(), zeros(2)], "sorted has shape [], expected rank 1 or more")
    yield bad("types", op, [zeros(2), i([1])], "values has type int64, expected float32")


def _neighbors():
    op, x, none = "Neighbors", line(0, 1, 5, 6, 9), (i([]), i([]))
    for t in FLOATS:
        inputs = [x.astype(t), x.astype(t), i([3, 2]), np.int32([3, 2])]
        yield case(f"type_{t}", op, inputs, i([0, 1, 2, 3, 4]), i([1, 0, 1, 4, 3]), k=1, skip_self=1)
    yield case("ties", op, [line(2, 0, 0, 2, 1), line(1)], i([0, 0, 0]), i([4, 0, 1]), k=3)
    yield case("euclidean", op, [f([[3, 3], [0, 4], [5, 0]]), zeros(1, 2)], i([0, 0]), i([1, 0]), k=2)
    yield case("few", op, [x, line(7, 7), i([0, 5]), i([1, 1])], i([1] * 5), i([3, 2, 4, 1, 0]), k=INT64_MAX)
    yield case("radius_is_strict", op, [x, line(5, 20)], i([0, 0]), i([2, 3]), radius=4.0)
    yield case("nearest_in_radius", op, [x, line(6)], i([0, 0]), i([3, 2]), k=2, radius=9.0)
    yield case("duplicates", op, [zeros(3, 2)] * 2, i([0, 1, 2]), i([1, 0, 0]), k=1, skip_self=1)
    bounds = [i([1, 3, 4]), i([2, 3, 4])]
    yield case("offsets", op, [x, x, *bounds], i([2, 2, 3]), i([2, 1, 3]), k=2, encoding="offsets")
    yield case("starts", op, [x, x, i([4]), i([3])], i([3, 4]), i([4, 4]), k=2, encoding="starts")
    special = line(NAN, INF, 1, -INF, 3e38, 2)
    yield case("non_finite", op, [special, special], i([2, 2, 4, 5, 5]), i([2, 5, 4, 5, 2]), k=6)
    yield case(
        "zero_width", op, [zeros(3, 0), zeros(2, 0)], i([0, 0, 1, 1]), i([1, 2, 0, 2]), k=3, skip_self=1
    )
    yield case("no_points", op, [zeros(0, 3), zeros(2, 3)], *none, k=2)
    yield case("no_queries", op, [zeros(2, 3), zeros(0, 3)], *none, k=2)
    yield case("no_segments", op, [zeros(0, 3), zeros(0, 3), *none], *none, k=2)
    yield case("k_zero", op, [x, x], *none, k=0)
    yield case("radius_zero", op, [x, x], *none, radius=0.0)
    yield bad("no_limit", op, [x, x], "has neither k nor radius")
    yield bad("k", op, [x, x], "attribute k is -1, expected at least 0", k=-1)
    yield bad("radius", op, [x, x], "attribute radius is -1, expected at least 0", radius=-1.0)
    yield bad("width", op, [x, zeros(2, 3)], "queries has shape [2, 3], expected [?, 1]", k=1)
    yield bad("type", op, [i([[1]]), i([[1]])], "points has type int64", k=1)
    yield bad("one_side", op, [x, x, None, i([5])], "only one of point_segments and query_segments", k=1)
    yield bad("counts", op, [x, x, i([5]), i([2, 3])], "query_segments has shape [2], expected [1]", k=1)
    yield bad("sum", op, [x, x, i([5]), i([4])], "query_segments has lengths that sum to 4, expected 5", k=1)
    yield bad("negative", op, [x, x, i([6, -1]), i([9, 9])], "point_segments[1] is -1", k=1)
    past = [x, x, i([0, 6]), i([0, 5])]
    yield bad("past", op, past, "is 6, expected at most 5 (the rows of points)", k=1, encoding="offsets")
    yield bad("rows", op, [zeros(2**32, 0), zeros(1, 0)], "expected at most 4294967295 rows", k=1)


def _samples():
    op, x = "FarthestPoints", line(0, 1, 5, 6, 9)
    for t in FLOATS:
        yield case(f"type_{t}", op, [x.astype(t)], i([0, 4, 2]))
    yield case("ties", op, [x], i([0, 4, 2, 1, 3]), ratio=1.0)
    yield case("segments", op, [x, np.int32([3, 0, 2])], i([0, 2, 3]))
    yield case("offsets", op, [x, i([1, 4])], i([1, 3]), encoding="offsets")
    yield case("counts", op, [x, i([3, 1, 1]), i([2, INT64_MAX, 0])], i([0, 2, 3]))
    yield case("one_count", op, [x, None, np.int32([2])], i([0, 4]))
    yield case("float32_product", op, [line(*range(10))], i([0]), ratio=0.1)
    yield case("duplicates", op, [line(1, 1, 2, 2)], i([0, 2, 0, 0]), ratio=1.0)
    yield case("non_finite", op, [line(NAN, INF, 1, 2, NAN, 4)], i([0, 2, 5, 3, 0, 0]), ratio=1.0)
    yield case("zero_width", op, [zeros(5, 0), i([2, 3])], i([0, 2, 2]))
    yield case("no_points", op, [zeros(0, 3)], i([]))
    yield case("no_segments", op, [zeros(0, 3), i([])], i([]))
    yield case("ratio_zero", op, [x], i([]), ratio=0.0)
    yield bad("ratio", op, [x], "attribute ratio is 1.5, expected at most 1", ratio=1.5)
    yield bad("rank", op, [zeros(3)], "points has shape [3], expected rank 2")
    yield bad("sum", op, [x, i([4])], "sum to 4, expected 5 (the rows of points)")
    yield bad("counts", op, [x, i([5]), i([1, 1])], "counts has shape [2], expected [1] (one per segment)")
    yield bad("negative", op, [x, i([2, 3]), i([1, -1])], "counts[1] is -1, expected a length of at least 0")
    yield bad("rows", op, [zeros(2**32, 0)], "expected at most 4294967295 rows")


CASES = [*_searches(), *_neighbors(), *_samples()]
