"""Models that come close to an idiom, and on which a rewrite with weaker conditions changes the result."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import onnx_segops as segops
from tests.support.rewrites import assert_same, check_left, check_rewrite, normal, ours, parse
from tests.support.runners import session
from tests.support.stock import run_stock

ADD = 'ScatterND<reduction = "add">'
ROWS = "(float[N, 4] base, int64[E] index, float[E, 4] x) => (float[N, 4] y)"
FEEDS = {"base": normal(5, 4), "index": np.array([3, 0, -1, 3]), "x": normal(4, 4)}


def test_two_merges_that_read_each_other():
    def merge(own, other):
        return f"""c{own} = Cast<to = 1>(rows{other}) s{own} = ReduceSum(c{own}) v{own} = Add(x, s{own})
            u{own} = Shape(rows{own}) full{own} = Concat<axis = 0>(u{own}, four)
            zeros{own} = Expand(f0, full{own}) to{own} = Unsqueeze(inverse{own}, last)
            y{own} = {ADD}(zeros{own}, to{own}, v{own}) """

    signature = "(int64[E] a, int64[E] b, float[E, 4] x) => (float[U, 4] y1, float[V, 4] y2)"
    body = "rows1, at1, inverse1 = Unique(a) rows2, at2, inverse2 = Unique(b) " + merge(1, 2) + merge(2, 1)
    feeds = {"a": FEEDS["index"], "b": np.array([1, 1, 1, 7]), "x": FEEDS["x"]}
    model = parse(signature, body, "int64[1] four = {4}")
    check_rewrite(model, ["MergeSelectedRows", "ScatterReduce"], feeds)


def test_half_precision_weights_are_not_multiplied_first():
    signature = "(float16[N, 1] x, int64[E] index, float16[E, 1] w) => (float16[N, 1] y)"
    body = "m = Gather(x, index) a = Mul(m, w) b = Mul(a, w) rows = Unsqueeze(index, last) "
    model = parse(signature, body + f"y = {ADD}(x, rows, b)")
    feeds = {"x": np.float16([[2**-10]]), "index": np.array([0]), "w": np.float16([[512]])}
    found = session(segops.optimize(model)).run(None, feeds)
    assert found[0].tolist() == [[256]]


def with_sparse(graph, name, dims):
    parts = numpy_helper.from_array(np.float32([5]), name), numpy_helper.from_array(np.array([2]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))


def test_a_sparse_initializer_is_not_taken_for_a_scalar():
    body = f"""n = Size(bias) single = Equal(n, one) rows = Unsqueeze(index, last) z = {ADD}(base, rows, x)
        y = If(single) <then_branch = yes () => (float[N, 4] a) {{ a = Abs(z) }},
        else_branch = no () => (float[N, 4] b) {{ b = Neg(z) }}>"""
    model = parse(ROWS, body, "int64 n")
    with_sparse(model.graph, "bias", [4])
    assert_same(session(segops.optimize(model)).run(None, FEEDS), run_stock(model, FEEDS))


def test_a_sparse_initializer_of_a_decided_branch():
    body = f"""rows = Unsqueeze(index, last) z = {ADD}(base, rows, x) always = Equal(one, one)
        y = If(always) <then_branch = yes () => (float[N, 4] a) {{ a = Add(z, bias) }},
        else_branch = no () => (float[N, 4] b) {{ b = Neg(z) }}>"""
    model = parse(ROWS, body)
    with_sparse(model.graph.node[-1].attribute[0].g, "bias", [4])
    optimized = segops.optimize(model)
    assert ours(optimized)
    assert_same(session(optimized).run(None, FEEDS), run_stock(model, FEEDS))


def test_integers_that_wrap_around():
    body = f"""both = Add(most, most) wrapped = Gather(both, zero) negative = Less(wrapped, none)
        rows = Unsqueeze(index, last)
        y = If(negative) <then_branch = yes () => (float[N, 4] a) {{ a = {ADD}(base, rows, x) }},
        else_branch = no () => (float[N, 4] b) {{ b = Neg(base) }}>"""
    for name, most in (("int32", 2**31 - 1), ("int64", 2**63 - 1)):
        model = parse(ROWS, body, f"{name}[2] most = {{{most}, 1}}, {name} none = {{0}}")
        check_rewrite(model, ["ScatterReduce"], FEEDS)


def bag_loop(inputs, before, rows="rows = Slice(x, start, end)", width=3, constants="int64 unused = {0}"):
    body = f"""{before} size = Size(bounds) turns = Sub(size, one)
        y = Loop(turns, yes) <body = turn (int64 i, bool go) => (bool on, float[{width}] row) {{
            at = Unsqueeze(i, first) after = Add(at, one) start = Gather(bounds, at)
            end = Gather(bounds, after) {rows} row = ReduceSum<keepdims = 0>(rows, first)
            on = Identity(go) }}>"""
    return parse(f"({inputs}) => (float[N, {width}] y)", body, f"bool yes = {{1}}, {constants}")


def test_starts_that_were_reshaped_and_then_widened():
    before = """flat = Reshape(starts, last) long = Cast<to = 7>(flat) t = Shape<end = 1>(x)
        bounds = Concat<axis = 0>(long, t)"""
    feeds = {"x": normal(6, 3), "starts": np.int32([[0], [2], [2]])}
    check_rewrite(bag_loop("float[T, 3] x, int32[N, 1] starts", before), ["SegmentReduce"], feeds)


@pytest.mark.parametrize(
    ("before", "given"),
    [
        ("bounds = Concat<axis = 0>(starts, given)", [2**63 - 1]),
        ("bounds = Concat<axis = 0>(starts, given)", [-1]),
        ("bounds = Identity(given)", [0, 2, 7]),
        ("bounds = Identity(given)", [0, -2, 6]),
        ("bounds = Identity(given)", [0, 4, 2]),
    ],
)
def test_bounds_that_only_slice_accepts(before, given):
    constants = f"int64[{len(given)}] given = {{{', '.join(map(str, given))}}}"
    model = bag_loop("float[6, 3] x, int64[N] starts", before, constants=constants)
    check_left(model, "bounds are not valid offsets")


def test_weights_that_widen_the_rows_of_a_bag():
    rows = """picked = Slice(ids, start, end) m = Gather(x, picked) some = Slice(w, start, end)
        tall = Unsqueeze(some, last) wide = Expand(tall, three) rows = Mul(m, wide)"""
    inputs = "float[V, 1] x, int64[T] ids, float[T] w, int64[K] bounds"
    check_left(bag_loop(inputs, "", rows, constants="int64[2] three = {1, 3}"), "not known to reduce one run")


def test_a_mask_that_is_broadcast_over_the_segments():
    body = """steps = Range(zero, two, one) sizes = Unsqueeze(lengths, second) mask = Less(steps, sizes)
        starts = CumSum<exclusive = 1>(lengths, zero) tall = Unsqueeze(starts, second)
        firsts = Expand(tall, three) positions = Add(steps, firsts) rows = Gather(x, positions)
        y = Where(mask, rows, f0)"""
    signature = "(float[T] x, int64[1] lengths) => (float[3, 2] y)"
    model = parse(signature, body, "int64 two = {2}, int64[2] three = {3, 2}")
    check_rewrite(model, [], {"x": normal(4), "lengths": np.array([1])})


def test_ends_that_are_counted_several_times():
    body = """ends = CumSum(lengths, zero) total = ReduceSum<keepdims = 0>(lengths)
        steps = Range(zero, total, one) t = Shape(steps) grid = Concat<axis = 0>(three, t)
        tall = Expand(ends, grid) before = Less(steps, tall)
        flags = Cast<to = 7>(before) later = ReduceSum<keepdims = 0>(flags, first) y = Sub(one, later)"""
    model = parse("(int64[1] lengths) => (int64[T] y)", body, "int64[1] three = {3}")
    check_rewrite(model, [], {"lengths": np.array([2])})


def test_a_softmax_whose_maximum_is_made_nan():
    body = f"""full = Shape(base) zeros = Expand(f0, full) low = Expand(least, full)
        rows = Unsqueeze(index, last) peak = ScatterND<reduction = "max">(low, rows, x) lost = Max(peak, bad)
        peaks = Gather(lost, index) d = Sub(x, peaks) e = Exp(d) total = {ADD}(zeros, rows, e)
        totals = Gather(total, index) y = Div(e, totals)"""
    model = parse(ROWS.replace("[N, 4] y", "[E, 4] y"), body, "float least = {-inf}, float bad = {nan}")
    check_rewrite(model, ["ScatterReduce"] * 2, FEEDS)


def test_a_reduction_that_only_our_operators_have():
    """onnxruntime overwrites where it does not know the reduction."""
    body = 'rows = Unsqueeze(index, last) y = ScatterND<reduction = "mean">(base, rows, x)'
    check_left(parse(ROWS, body), "no reduction 'mean'")


def test_an_empty_tensor_with_a_symbolic_size():
    body = f"""tall = Unsqueeze(index, last) empty = Slice(tall, first, first, second) more = Neg(empty)
        y = {ADD}(base, tall, x)"""
    model = parse(ROWS.replace(" y)", " y, int64[E, 0] more)"), body)
    check_rewrite(model, ["ScatterReduce"], FEEDS)


def test_a_loop_with_a_second_result_in_use_stays():
    model = bag_loop("float[T, 3] x, int64[K] bounds", "")
    loop = model.graph.node[-1]
    loop.output.append("ends")
    loop.attribute[0].g.output.append(helper.make_tensor_value_info("end", 7, [1]))
    model.graph.output.append(helper.make_tensor_value_info("ends", 7, ["N", 1]))
    check_rewrite(model, [], {"x": normal(6, 3), "bounds": np.array([0, 2, 6])})
