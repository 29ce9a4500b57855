"""``optimize`` merges a model's bags into one node."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.graph.graphs import model_nodes
from onnx_segops.models.builder import ModelBuilder
from tests.support.rewrites import (
    assert_same,
    check_rewrite,
    in_float16,
    messages,
    normal,
    operators,
    ours,
    parse,
)
from tests.support.runners import BACKENDS, session
from tests.support.stock import run_stock

TABLES = {"A": normal(7, 4), "B": normal(5, 4), "C": normal(6, 3), "D": normal(5, 4, dtype=np.float64)}
TABLES |= {"G": normal(7, 4, dtype=np.float16), "H": normal(8, 4, dtype=np.float16), "V": normal(7)}
INPUTS = "int64[T] k, int64[N] n, int32[M] m, float[T] w, int32[N, L] grid, float[N, 4] x, bool flag"
FEEDS = {"k": np.array([0, 4, 2, 2]), "n": np.array([3, 0, 1]), "m": np.int32([2, 2]), "w": normal(4)}
FEEDS |= {"grid": np.int32([[1, 4], [4, 4], [0, 3]]), "x": normal(3, 4), "flag": np.array(True)}
EMPTY = {name: array[:0] if array.ndim else array for name, array in FEEDS.items()}
THREE = "a = Bag(A, k, n) b = Bag(B, grid) c = Bag(C, k, n, w) "


def bags(outputs, body, constants="", functions=""):
    body = body.replace("Bag", "ai.segops.EmbeddingBag")
    model = parse(f"({INPUTS}) => ({outputs})", body, constants, functions=functions)
    model.graph.initializer.extend(numpy_helper.from_array(table, name) for name, table in TABLES.items())
    return model


def merged(model, *expected):
    return check_rewrite(model, expected or ["EmbeddingBags"], FEEDS, EMPTY)


@pytest.mark.parametrize("axis", [1, -1])
def test_a_concat_of_bags_is_one_node(axis):
    model = bags("float[N, 11] y", THREE + f"y = Concat<axis = {axis}>(c, a, b)")
    fast = merged(model)
    assert [node.op_type for node in fast.graph.node] == ["Constant", "EmbeddingBags"]
    assert messages(model, "rewrite") == ["ai.segops.EmbeddingBags (sum)"]
    assert_same(run_stock(segops.lower(fast), FEEDS), session(model).run(None, FEEDS))


def test_version_1_keeps_the_bags_apart():
    model = bags("float[N, 11] y", THREE + "y = Concat<axis = 1>(c, a, b)")
    assert segops.optimize(model, domain_version=1) == model
    assert not segops.diagnose(model, domain_version=1)


def test_each_table_keeps_its_own_settings():
    body = """a = Bag<reduction = "mean", padding_idx = -3>(A, grid, , , nan)
        b = Bag<reduction = "max", encoding = "starts", wrap_negative = 1>(B, back, starts, , f1)
        c = Bag<reduction = "prod">(C, k, n) y = Concat<axis = 1>(a, b, c)"""
    constants = "float nan = {nan}, int64[2] back = {-1, -5}, int64[3] starts = {0, 0, 1}"
    model = bags("float[N, 11] y", body, constants)
    fast = check_rewrite(model, ["EmbeddingBags"], FEEDS)
    for backend in BACKENDS:
        assert_same(session(fast, backend).run(None, FEEDS), session(model).run(None, FEEDS))
        with pytest.raises(segops.InvalidInputError, match=r"table 2: indices\[0\] is -1"):
            session(fast, backend).run(None, FEEDS | {"k": np.array([-1, 0, 0, 0])})


def test_other_inputs_of_the_concat_stay_in_place():
    body = THREE + "d = Bag(B, k, n) y = Concat<axis = 1>(x, a, b, x, c, d)"
    (concat,) = (n for n in merged(bags("float[N, 23] y", body)).graph.node if n.op_type == "Concat")
    assert list(concat.input[::2]) == ["x", "x"] and len(concat.input) == 4


@pytest.mark.parametrize("step", ["Unsqueeze({}, second)", "Reshape({}, deep)"])
@pytest.mark.parametrize("others", ["", "z, "])
def test_a_stack(step, others):
    body = f"{THREE} p = {step.format('a')} q = {step.format('b')} z = Unsqueeze(x, second) "
    model = bags(
        "float[N, ?, 4] y", body + f"y = Concat<axis = 1>({others}p, q)", "int64[3] deep = {0, 1, 4}"
    )
    kinds = [node.op_type for node in merged(model).graph.node if node.op_type != "Constant"]
    assert sorted(kinds) == sorted(["EmbeddingBags", "Reshape", *["Unsqueeze", "Concat"] * bool(others)])


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("?, 4", "y = Concat<axis = 0>(a, b)"),
        ("2, N, 4", "p = Unsqueeze(a, first) q = Unsqueeze(b, first) y = Concat<axis = 0>(p, q)"),
        ("N, 4, 2", "p = Unsqueeze(a, last) q = Unsqueeze(b, last) y = Concat<axis = -1>(p, q)"),
        ("N, 1, 8", "p = Unsqueeze(a, second) q = Unsqueeze(b, second) y = Concat<axis = -1>(p, q)"),
        ("N, 12", "y = Concat<axis = 1>(a, a, b)"),
        ("N, 12", "p = Mul(a, b) y = Concat<axis = 1>(a, b, p)"),
        ("N, 4", "p = ai.segops.Fetch(a) y = Add(p, b)"),
    ],
)
def test_bags_that_are_read_in_other_ways(shape, body):
    model = bags(f"float[{shape}] y", THREE + body)
    merged(model, "EmbeddingBags", *["Fetch"] * ("Fetch" in body))


def test_separate_bags_may_differ_in_count():
    fast = merged(bags("float[N, 4] a, float[M, 3] c", "a = Bag(A, k, n) c = Bag(C, k, m)"))
    assert [list(node.output) for node in fast.graph.node[1:]] == [["a", "c"]]


def test_bags_that_depend_on_bags_come_later():
    body = """a = Bag(A, k, n) s = ReduceSum<keepdims = 0>(a) v = Mul(w, s) d = Bag(A, k, n, v)
        b = Bag(B, k, n) e = Bag(B, k, n, v) y = Concat<axis = 1>(b, d, e)"""
    merged(bags("float[N, 12] y", body), "EmbeddingBags", "EmbeddingBags")


def test_a_subgraph_has_a_node_of_its_own():
    body = """a = Bag(A, k, n) b = Bag(B, k, n) y = If(flag) <
        then_branch = yes () => (float[N, 8] p) {
            q = Bag(A, grid) r = Bag(B, grid) p = Concat<axis = 1>(q, r) },
        else_branch = no () => (float[N, 8] s) { s = Concat<axis = 1>(a, b) }>"""
    fast = merged(bags("float[N, 8] y", body), "EmbeddingBags", "EmbeddingBags")
    other = FEEDS | {"flag": np.array(False)}
    assert_same(session(fast).run(None, other), session(bags("float[N, 8] y", body)).run(None, other))


def test_bags_in_local_functions():
    function = """<domain: "local", opset_import: ["": 18, "ai.segops": 1]>
        Pool (t, i, s) => (r) { r = ai.segops.EmbeddingBag(t, i, s) }"""
    body = "a = local.Pool(A, k, n) b = local.Pool(B, k, n) y = Concat<axis = 1>(a, b)"
    fast = segops.optimize(model := bags("float[N, 8] y", body, functions=function))
    assert [node.op_type for node in fast.graph.node] == ["Constant", "EmbeddingBags"]
    assert_same(session(fast).run(None, FEEDS), session(model).run(None, FEEDS))


def test_half_tables_round_as_before():
    model = bags("float16[N, 8] y", "g = Bag(G, k, n) h = Bag(H, grid) y = Concat<axis = 1>(g, h)")
    assert operators(merged(model)) == {"Constant", "EmbeddingBags", "Cast"}


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("float[N, 4] a", "a = Bag(A, k, n)"),
        ("double[N, 8] y", "a = Bag(D, k, n) b = Bag(D, grid) y = Concat<axis = 1>(a, b)"),
        ("float[N] a, float[N] b", "a = Bag(V, k, n) b = Bag(V, grid)"),
        ("float16[N, 4] a, float16[N, 4] b", "a = Bag(G, k, n) b = Bag(H, k, n)"),
        ("float[N, 4] a, float[N, 4] b", "t = Neg(A) a = Bag(t, k, n) b = Bag(t, grid)"),
    ],
)
def test_what_would_not_gain_stays(outputs, body):
    assert segops.optimize(model := bags(outputs, body)) == model


def test_the_example_recommender():
    model = models.dlrm(tables=26, height=9, width=4, dense=2)
    feeds = {"dense": normal(3, 2)}
    for k in range(26):
        feeds |= {f"ids_{k}": FEEDS["k"] + k % 3, f"lengths_{k}": np.roll(FEEDS["n"], k)}
    fast = check_rewrite(model, ["EmbeddingBags"], feeds)
    onnx.checker.check_model(fast, full_check=True)
    portable = segops.optimize(segops.make_portable(model))
    assert ours(portable)["EmbeddingBags"] == 1 and "EmbeddingBag" not in {
        n.op_type for n in model_nodes(portable)
    }
    assert_same(run_stock(portable, feeds), session(model).run(None, feeds), 1e-4)


@pytest.mark.parametrize("longest", [30, 3000, pytest.param(90_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_bags_are_the_same_on_any_number_of_threads(longest, index_type):
    """Small batches stay on one thread, and plain bags and single columns have loops of their own."""
    rng, widths = np.random.default_rng(longest), [1, 1, 64, 100]
    lengths = rng.integers(longest, size=(len(widths), 5)) * [1, 0, 1, 1, 1]
    feeds = {f"table_{k}": normal(1500, width) for k, width in enumerate(widths)}
    feeds |= {"indices": rng.integers(-1500, 1500, lengths.sum(), index_type), "segments": lengths.ravel()}
    attrs = {"reductions": [0, 1, 1, 0], "wrap_negative": 1}
    for weights in (None, normal(lengths.sum())):
        b = ModelBuilder("bags")
        given = {name: b.input(name, x.dtype, x.shape) for name, x in feeds.items()}
        joined = given.pop("indices"), given.pop("segments"), weights
        model = b.finish(b.EmbeddingBags(*joined, None, *given.values(), **attrs))
        (one,), (four,) = (session(model, threads=threads).run(None, feeds) for threads in (1, 4))
        np.testing.assert_array_equal(one, four)
        np.testing.assert_allclose(one, session(model, "python").run(None, feeds)[0], atol=1e-5 * longest)


@pytest.mark.parametrize("precision", [None, "int8"])
def test_merged_bags_survive_a_conversion_to_float16(precision):
    example = segops.models.EXAMPLES["dlrm"]
    merged = segops.optimize(example.build(), quantize_tables=precision)
    feeds = example.make_feeds(np.random.default_rng(0))
    expected = session(merged).run(None, feeds)
    half = in_float16(merged)
    assert ours(half) == {"EmbeddingBags": 1}
    for model in (half, segops.optimize(half), segops.lower(half)):
        assert_same(session(model).run(None, feeds), expected, 1e-2)
