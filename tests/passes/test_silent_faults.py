"""What only looks as if it were known. The original on stock onnxruntime gives each answer."""

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from tests.support.differential.compare import compare
from tests.support.rewrites import assert_same, check_rewrite, normal, operators, ours, parse
from tests.support.runners import BACKENDS, session, stock_session
from tests.support.stock import run_stock

ROWS = {"index": np.array([0, 1, 1]), "rows": normal(3)}
INTO_COUNT = ' zeros = Expand(f0, count) y = ScatterElements<reduction = "add">(zeros, index, rows)'


def counting(inputs, body, constants="", **options):
    """Scatters into as many zeros as ``body`` counts."""
    signature = f"({inputs}, int64[E] index, float[E] rows) => (float[?] y)"
    model = parse(signature, body + INTO_COUNT, constants, **options)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def check_count(model, count, **feeds):
    optimized = segops.optimize(model)
    assert ours(optimized) == {"ScatterReduce": 1}
    expected = run_stock(model, feeds | ROWS)
    assert len(expected[0]) == count
    assert_same(session(optimized).run(None, feeds | ROWS), expected)
    assert_same(run_stock(segops.lower(optimized), feeds | ROWS), expected)


def test_a_shadowed_name():
    body = """count = Shape(x) zeros = Expand(f0, count)
        z, y = Loop(one, yes, rows) <body = step (int64 i, bool go, float[?] x)
        => (bool on, float[?] same, float[?] sums) { on = Identity(go)
            same = Identity(x) sums = ScatterElements<reduction = "add">(zeros, index, x) }>"""
    model = parse("(float[N] x, int64[E] index, float[E] rows) => (float[1, ?] y)", body, "bool yes = {1}")
    feeds = {"x": normal(2), **ROWS}
    assert session(check_rewrite(model, ["ScatterReduce"], feeds)).run(None, feeds)[0].shape == (1, 2)


def test_one_name_for_two_sizes():
    model = counting("float[batch] a, float[batch] b", "both = Concat<axis = 0>(a, b) count = Shape(both)")
    check_count(model, 6, a=normal(2), b=normal(4))


def test_a_declared_shape():
    body = "distinct, where, often = com.microsoft.Unique(a) count = Shape(distinct)"
    check_count(counting("float[K] a", body, "float[K] distinct"), 2, a=np.float32([7, 7, 9]))


def test_a_declared_shape_of_what_a_loop_carries():
    body = """grown = Loop(one, yes, a) <body = step (int64 i, bool go, float[K] old)
        => (bool on, float[K] new) { on = Identity(go) new = Concat<axis = 0>(old, old) }>
        count = Shape(grown)"""
    check_count(counting("float[K] a", body, "bool yes = {1}, float[K] grown"), 4, a=normal(2))


@pytest.mark.parametrize(
    ("inputs", "body", "count", "shapes"),
    [
        (
            "float[B, 1, 4] a",
            "b = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(a) count = Shape<start = 2>(b)",
            2,
            [(1, 1, 4)],
        ),
        (
            "float[1, W] a, float[3, W] b",
            'c = Einsum<equation = "ij,ij->ij">(a, b) count = Shape<end = 1>(c)',
            3,
            [(1, 2), (3, 2)],
        ),
        ("float[1, W] a, float[3, W] b", "c = PRelu(a, b) count = Shape<end = 1>(c)", 3, [(1, 2), (3, 2)]),
        (
            "float[4, W] a",
            "b = Slice(a, last, end, first, last) count = Shape<end = 1>(b)",
            4,
            [(4, 2)],
        ),
        (
            "float[K, 2] a, float[Z, 2] b",
            "size = Shape(b) c = Reshape(a, size) count = Shape<end = 1>(c)",
            3,
            [(3, 2), (0, 2)],
        ),
    ],
)
def test_a_size_that_inference_gets_wrong(inputs, body, count, shapes):
    model = counting(inputs, body, f"int64[1] end = {{{2**63 - 1}}}")
    check_count(model, count, **{name: normal(*shape) for name, shape in zip("ab", shapes, strict=False)})


def test_an_if_that_hides_a_shape_which_inference_refuses():
    body = """width = Shape<start = 1>(a) fits = Equal(width, second)
        limit = If(fits) <then_branch = yes () => (int64[1] three) { three = Constant<value_ints = [3]>() },
            else_branch = no () => (int64 two) { two = Constant<value_int = 2>() }>
        steps = Range(zero, limit, one) count = Shape<end = 1>(a)"""
    model = counting("float[K, 1] a", body)
    model.graph.output.append(onnx.helper.make_tensor_value_info("steps", onnx.TensorProto.INT64, None))
    check_count(model, 2, a=normal(2, 1))
    assert run_stock(model, {"a": normal(2, 1), **ROWS})[1].tolist() == [0, 1, 2]


WIDE = """at = Reshape(index, column) size = Shape(x) wide = Expand(at, size)
    y = ScatterElements<reduction = "add">(base, wide, x)"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rewrite_that_rests_on_a_name_checks_it(backend):
    model = parse("(float[N, D] base, int64[K] index, float[E, D] x) => (float[N, D] y)", WIDE)
    feeds = {"base": normal(2, 4), "index": ROWS["index"], "x": normal(3, 4)}
    empty = {"base": normal(2, 0), "index": ROWS["index"][:0], "x": normal(0, 0)}
    optimized = check_rewrite(model, ["ScatterReduce"], feeds, empty)
    narrow = feeds | {"x": normal(3, 1)}
    run_stock(model, narrow)
    claim = "this model assumes that axis 1 of 'x' equals axis 1 of 'base', as both are named 'D'"
    with pytest.raises(segops.InvalidInputError, match=f"^{claim}, and these inputs break that$"):
        session(optimized, backend).run(None, narrow)
    with pytest.raises(Exception, match=claim):
        stock_session(optimized).run(None, narrow)
    for standard in (segops.lower(optimized), segops.make_portable(optimized)):
        with pytest.raises(Exception, match=claim):
            run_stock(standard, narrow)


def test_a_rewrite_that_rests_on_a_declared_shape_checks_it_and_no_names():
    signature = "(float[batch, 4] base, int64[batch] index, float[batch, ?] a) => (float[?, 4] y)"
    model = parse(signature, "x = com.microsoft.Gelu(a) " + WIDE, "float[batch, 4] x")
    model.opset_import.add(domain="com.microsoft", version=1)
    running = session(optimized := segops.optimize(model))
    assert ours(optimized) == {"ScatterReduce": 1}
    feeds = {"base": normal(2, 4), "index": ROWS["index"], "a": normal(3, 4)}
    assert_same(running.run(None, feeds), run_stock(model, feeds))
    with pytest.raises(segops.InvalidInputError, match=r"'x' has its declared shape \[batch,4\]"):
        running.run(None, feeds | {"a": normal(3, 1)})


def test_a_length_that_our_operator_checks_takes_no_node_and_is_named():
    model = parse("(float[N, 4] base, int64[E] index, float[E, 4] x) => (float[N, 4] y)", WIDE)
    optimized = segops.optimize(model)
    assert operators(optimized) == {"ScatterReduce"}
    with pytest.raises(segops.InvalidInputError, match="the dimension 'E' is 1 in 'index', and 3 in 'x'"):
        session(optimized).run(None, {"base": normal(2, 4), "index": np.array([1]), "x": normal(3, 4)})


def test_a_check_outlives_another_rewrite():
    model = parse("(float[N, D] base, int64[K] index, float[E, D] x) => (float[N, D] y)", WIDE)
    optimized = segops.optimize(model)
    more = parse("() => ()", 'z = ScatterND<reduction = "add">(y, at2, y) at2 = Reshape(index, column)')
    optimized.graph.node.extend(more.graph.node)
    optimized.graph.initializer.extend(t for t in more.graph.initializer if t.name == "column")
    optimized.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, None))
    again = segops.optimize(optimized)
    assert ours(again) == {"ScatterReduce": 2}
    with pytest.raises(segops.InvalidInputError, match="both are named 'D'"):
        session(again).run(None, {"base": normal(3, 4), "index": ROWS["index"], "x": normal(3, 1)})


@pytest.mark.parametrize("first", range(0, 108, 27))
def test_idioms_in_random_surroundings(first):
    counts = [compare(seed) for seed in range(first, first + 27)]
    assert sum(count["rewritten"] for count in counts) > 18
    assert sum(count["equal runs"] for count in counts) > 150


def test_a_check_stays_where_the_tensor_is_only_measured():
    body = "both = Concat<axis = 0>(a, b) full = Shape(both) base = Expand(f0, full) " + WIDE
    inputs = "float[batch, D] a, float[batch, D] b, int64[batch] index, float[batch, D] x"
    model = parse(f"({inputs}) => (float[?, ?] y)", body)
    feeds = {"a": normal(2, 4), "b": normal(4, 4), "index": ROWS["index"], "x": normal(3, 4)}
    optimized = check_rewrite(model, ["ScatterReduce"], feeds)
    assert "with a check of declared shapes" in segops.diagnose(model)[0].message
    with pytest.raises(segops.InvalidInputError, match="both are named 'D'"):
        session(optimized).run(None, feeds | {"x": normal(3, 1)})


def test_one_name_for_every_axis_refuses_no_good_input():
    model = parse("(float[n, n] base, int64[n] index, float[n, n] x) => (float[n, n] y)", WIDE)
    check_rewrite(model, ["ScatterReduce"], {"base": normal(2, 4), "index": ROWS["index"], "x": normal(3, 4)})


def test_a_declared_rank_of_a_loop_of_integers():
    body = """ids = Loop(two, yes) <body = step (int64 i, bool go) => (bool on, int64[3] row) {
        on = Identity(go) row = Identity(three) }> total = Size(ids) count = Unsqueeze(total, first)"""
    constants = "bool yes = {1}, int64 two = {2}, int64[3] three = {1, 2, 3}, int64[?] ids"
    check_count(counting("float[K] a", body, constants), 6, a=normal(1))
