"""The rewrites that start from a scatter, and their near misses."""

import numpy as np
import pytest

from tests.support.rewrites import (
    check_left,
    check_rewrite,
    messages,
    normal,
    operators,
    ours,
    parse,
    without_programs,
)

INDEX = np.array([3, 0, -1, 3, 0, -5, 1])
SOURCE = np.array([0, 4, -2, 1, 1, 2, -5])
ROWS = "(float[N, 4] base, int64[E] index, float[E, 4] x) => (float[N, 4] y)"
PER_ROW = ROWS.replace("[N, 4] y", "[E, 4] y")
SPREAD = "rows = Reshape(index, column) size = Shape(x) wide = Expand(rows, size) "
FILLED = SPREAD + "full = Shape(base) zeros = Expand(f0, full) "
FEEDS = {"base": normal(5, 4), "index": INDEX, "x": normal(7, 4)}
NO_ROWS = {**FEEDS, "index": INDEX[:0], "x": normal(0, 4)}
MASKED = {**FEEDS, "x": np.where((INDEX % 5 == 3)[:, None] | (normal(7, 4) > 2), -np.inf, normal(7, 4))}
LOWEST = "float lowest = {-3.4028234663852886e38}"


def scatter(result, base, updates, reduction, index="wide"):
    return f'{result} = ScatterElements<reduction = "{reduction}">({base}, {index}, {updates}) '


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("float", np.float32), ("double", np.float64), ("int32", np.int32), ("int64", np.int64)],
)
@pytest.mark.parametrize("row", [(), (1,), (3, 2)])
def test_types_ranks_and_reductions(reduction, name, dtype, row):
    dims = "".join(f", {size}" for size in row)
    signature = f"({name}[N{dims}] base, int32[E] index, {name}[E{dims}] x) => ({name}[N{dims}] y)"
    feeds = {
        "base": normal(5, *row, dtype=dtype),
        "index": INDEX.astype(np.int32),
        "x": normal(7, *row, dtype=dtype),
    }
    axes = f"int64[{len(row) + 1}] axes = {{-1{', 1' * len(row)}}}"
    by_element = SPREAD.replace("column", "axes") + scatter("y", "base", "x", reduction)
    by_row = "long = Cast<to = 7>(index) rows = Unsqueeze(long, last) "
    by_row += f'y = ScatterND<reduction = "{reduction}">(base, rows, x)'
    for body in (by_element, by_row):
        check_rewrite(parse(signature, body, axes), ["ScatterReduce"], feeds)


@pytest.mark.parametrize(
    "spread",
    [
        "rows = Unsqueeze(index, last) wide = Tile(rows, four)",
        "rows = Unsqueeze(index, first) tall = Tile(rows, down) wide = Transpose(tall)",
        "rows = Reshape(index, column) wide = Expand(rows, four)",
    ],
)
def test_spellings_of_the_index(spread):
    constants = "int64[2] four = {1, 4}, int64[2] down = {4, 1}"
    model = parse(ROWS, f"{spread} {scatter('y', 'base', 'x', 'add')}", constants)
    assert operators(check_rewrite(model, ["ScatterReduce"], FEEDS, NO_ROWS)) == {"ScatterReduce"}


def test_a_constant_index():
    signature, body = "(float[N, 2] base, float[3, 2] x) => (float[N, 2] y)", scatter("y", "base", "x", "add")
    feeds = {"base": normal(3, 2), "x": normal(3, 2)}
    check_rewrite(parse(signature, body, "int64[3, 2] wide = {2, 2, -1, -1, 0, 0}"), ["ScatterReduce"], feeds)
    check_left(parse(signature, body, "int64[3, 2] wide = {2, 2, 1, 0, 0, 0}"), "column to column")


def test_an_index_of_one_element_is_still_broadcast():
    model = parse(ROWS.replace("[E] index", "[K] index"), SPREAD + scatter("y", "base", "x", "add"))
    check_rewrite(model, ["ScatterReduce"], FEEDS, {**FEEDS, "index": INDEX[:1]})


def test_an_index_that_others_read_stays_for_them():
    body = SPREAD + scatter("y", "base", "x", "add") + scatter("z", "base", "x", "max")
    model = parse(ROWS.replace(" y)", " y, float[N, 4] z, int64[E, 4] wide)"), body)
    check_rewrite(model, ["ScatterReduce"] * 2, FEEDS)


def test_scatter_nd_with_a_batch_of_indices():
    signature = "(float[N, 4] base, int64[B, L, 1] index, float[B, L, 4] x) => (float[N, 4] y)"
    feeds = {**FEEDS, "index": INDEX[:6].reshape(2, 3, 1), "x": normal(2, 3, 4)}
    check_rewrite(
        parse(signature, 'y = ScatterND<reduction = "add">(base, index, x)'), ["ScatterReduce"], feeds
    )


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        (
            ROWS.replace("int64[E]", "int64[E, 4]"),
            scatter("y", "base", "x", "add", "index"),
            "column to column",
        ),
        (
            ROWS.replace("int64[E]", "int64[4]"),
            "size = Shape(x) wide = Expand(index, size) " + scatter("y", "base", "x", "add"),
            "column to column",
        ),
        (ROWS, SPREAD + 'y = ScatterElements<axis = -1, reduction = "add">(base, wide, x)', "along axis 1"),
        (ROWS.replace("[E, 4]", "[E, 3]"), SPREAD + scatter("y", "base", "x", "add"), "as wide as"),
        (ROWS.replace("[E, 4]", "[E, D]"), SPREAD + scatter("y", "base", "x", "add"), "as wide as"),
        (ROWS.replace("float", "int8"), SPREAD + scatter("y", "base", "x", "add"), "does not take int8"),
        (
            "(float[N, 4] base, int64[E, 2] index, float[E] x) => (float[N, 4] y)",
            'y = ScatterND<reduction = "add">(base, index, x)',
            "whole rows",
        ),
    ],
)
def test_near_misses_stay(signature, body, reason):
    check_left(parse(signature, body), reason)


@pytest.mark.parametrize(
    ("reset", "value", "reduction", "count"),
    [
        ("none", "0", "add", 1),
        ("none", "1", "mul", 1),
        ("min", "-inf", "max", 1),
        ("min", "-3.4028234663852886e38", "max", 1),
        ("max", "3.4028234663852886e38", "min", 1),
        ("min", "-1", "max", 2),
        ("none", "2", "add", 1),
    ],
)
@pytest.mark.parametrize("base", ["base", "zeros"])
def test_two_steps(reset, value, reduction, count, base):
    body = FILLED + "start = Expand(value, size) " + scatter("reset", base, "start", reset)
    model = parse(ROWS, body + scatter("y", "reset", "x", reduction), f"float value = {{{value}}}")
    extremes = [{**MASKED, "base": FEEDS["base"] * np.inf}, {**MASKED, "x": -MASKED["x"]}]
    after = check_rewrite(model, ["ScatterReduce"] * count, FEEDS, NO_ROWS, MASKED, *extremes)
    assert ("ScatterElements" in operators(after)) == (value == "2")


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize(
    ("weight", "shape", "fused"),
    [
        ("E, 1, 1", (7, 1, 1), True),
        ("E, 2, 1", (7, 2, 1), True),
        ("E, 2, 3", (7, 2, 3), True),
        ("K, 1, 1", (1, 1, 1), True),
        ("K, 2, 1", (1, 2, 1), True),
        ("3", (3,), False),
        ("1, 2, 1", (1, 2, 1), False),
    ],
)
def test_gather_and_weights(reduction, weight, shape, fused):
    signature = (
        f"(float[N, 2, 3] base, int64[E] source, int64[E] index, float[{weight}] w) => (float[N, 2, 3] y)"
    )
    body = "picked = Gather(base, source) x = Mul(w, picked) " + SPREAD.replace("column", "axes")
    model = parse(signature, body + scatter("y", "base", "x", reduction), "int64[3] axes = {-1, 1, 1}")
    feeds = {"base": normal(5, 2, 3), "source": SOURCE, "index": INDEX, "w": normal(*shape)}
    after = check_rewrite(model, ["GatherScatterReduce" if fused else "ScatterReduce"], feeds)
    assert ("Mul" in operators(after)) != fused


def test_a_gather_of_columns_is_not_fused():
    signature = "(float[N, 4] base, int64[4] source, int64[N] index) => (float[N, 4] y)"
    body = "x = Gather<axis = 1>(base, source) " + SPREAD + scatter("y", "base", "x", "add")
    feeds = {"base": normal(5, 4), "source": np.array([3, 1, 0, 0]), "index": INDEX[:5]}
    check_rewrite(parse(signature, body), ["ScatterReduce"], feeds)


def mean(divisor, start="zeros", counted_by="index"):
    counts = "n = Shape<end = 1>(base) e = Shape(index) none = Expand(f0, n) ones = Expand(f1, e) "
    counts += "other = Neg(index) "
    counts += scatter("count", "none", "ones", "add", counted_by)
    body = f"{FILLED} {scatter('total', start, 'x', 'add')} {counts} {divisor} "
    body += "d = Unsqueeze(c, last) y = Div(total, d)"
    return parse(ROWS, body, "float f2 = {2}")


@pytest.mark.parametrize(
    ("divisor", "start"),
    [
        ("c = Max(f1, count)", "zeros"),
        ("c = Clip(count, f1)", "zeros"),
        ("empty = Equal(count, f0) c = Where(empty, f1, count)", "zeros"),
        ("c = Identity(count)", "zeros"),
        ("c = Add(count, f1)", "base"),
    ],
)
def test_mean(divisor, start):
    assert "Div" not in operators(check_rewrite(mean(divisor, start), ["ScatterReduce"], FEEDS, NO_ROWS))


@pytest.mark.parametrize(
    "arguments",
    [
        ("c = Max(count, f2)",),
        ("c = Clip(count, f1, f2)",),
        ("c = Add(count, f1)",),
        ("c = Max(count, f1)", "base"),
        ("c = Max(count, f1)", "zeros", "other"),
    ],
)
def test_what_is_nearly_a_mean_keeps_its_division(arguments):
    feeds = {**FEEDS, "index": INDEX.clip(-4)}
    assert "Div" in operators(check_rewrite(mean(*arguments), ["ScatterReduce"] * 2, feeds))


def test_a_mean_of_our_own_sums_does_not_count_their_zeros():
    body = f"""{FILLED} ones = Expand(f1, size)
        total = ai.segops.ScatterReduce(x, index, , zeros)
        count = ai.segops.ScatterReduce(ones, index, , zeros)
        c = Max(count, f1) y = Div(total, c)"""
    check_rewrite(parse(ROWS, body), ["ScatterReduce"], {**FEEDS, "index": INDEX % 5})


def softmax(start, epsilon=0.0, reset=False, read_by="index"):
    body = FILLED + "start = Expand(value, full) low = Expand(lowest, size) other = Neg(index) "
    body += scatter("cleared", "start", "low", "min") if reset else "cleared = Identity(start) "
    body += (
        scatter("peak", "cleared", "x", "max") + "peaks = Gather(peak, index) d = Sub(x, peaks) e = Exp(d) "
    )
    body += scatter("total", "zeros", "e", "add")
    body += f"safe = Add(total, epsilon) totals = Gather(safe, {read_by}) y = Div(e, totals)"
    return parse(PER_ROW, body, f"{LOWEST}, float value = {{{start}}}, float epsilon = {{{epsilon:.20f}}}")


@pytest.mark.parametrize(
    "arguments", [("-inf",), ("-inf", 1e-16), ("0", 0, True), ("0", 1e-16, True), ("0", 1e-16), ("0", 1e-9)]
)
def test_softmax(arguments):
    shifted = [{**FEEDS, "x": FEEDS["x"] + shift} for shift in (1000, -20, -37, -1000)]
    after = check_rewrite(softmax(*arguments), ["ScatterSoftmax"], FEEDS, NO_ROWS, MASKED, *shifted)
    assert "Exp" not in operators(after)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("0",), "lower bound"),
        (("-1000",), "lower bound"),
        (("-inf", 1e-3), "adds 0.001"),
        (("-inf", 0, False, "other"), None),
    ],
)
def test_what_is_nearly_a_softmax_keeps_its_steps(arguments, reason):
    model = softmax(*arguments)
    check_rewrite(model, ["ScatterReduce"] * 2, {**FEEDS, "index": INDEX.clip(-4)})
    with without_programs():
        assert reason is None or reason in messages(model, "left")[0]


def merge(attributes="", extra_output=""):
    signature = (
        f"(int64[E] ids, float[E, 4] x) => (int64[U] distinct, float[U, 4] y, int64[U] next{extra_output})"
    )
    body = f"""distinct, where, index, counts = Unique{attributes}(ids) next = Add(distinct, one)
        u = Shape(distinct) full = Concat<axis = 0>(u, four) zeros = Expand(f0, full) {SPREAD}"""
    return parse(signature, body + scatter("y", "zeros", "x", "add"), "int64[1] four = {4}")


def test_unique_with_a_scatter():
    feeds = {"ids": INDEX * 10**12, "x": FEEDS["x"]}
    assert "Unique" not in operators(check_rewrite(merge(), ["MergeSelectedRows"], feeds))
    for model in (merge("<sorted = 0>"), merge("", ", int64[U] counts")):
        assert not ours(check_rewrite(model, ["ScatterReduce"], feeds))["MergeSelectedRows"]


def test_a_constant_start_for_data_of_unknown_type():
    body = """rows = com.microsoft.Gelu(x)
        y = ai.segops.ScatterReduce<reduction = "max", include_initial = 0>(rows, index, "", fives)"""
    model = parse("(float[3] x, int64[3] index) => (float[2] y)", body, "float[2] fives = {5, 5}")
    model.opset_import.add(domain="com.microsoft", version=1)
    optimized = check_rewrite(model, ["ScatterReduce"], {"x": normal(3), "index": np.array([0, 0, 0])})
    assert "fives" not in optimized.graph.node[-1].input
