"""The passes' work grows in step with the model, and never with sizes that it only declares."""

import itertools
import sys

import numpy as np
import pytest

import onnx_segops as segops
from onnx_segops.benchmarks.pass_scaling_models import FAMILIES
from tests.support.rewrites import check_rewrite, normal, ours, parse

SIGNATURE = "(float[N, 4] base, int64[E] index, float[E, 4] x) => (float[N, 4] y)"
ADD_ROWS = ' rows = Unsqueeze(index, last) y = ScatterND<reduction = "add">(base, rows, {}) '
FEEDS = {"base": normal(5, 4), "index": np.array([3, 0, -1, 3]), "x": normal(4, 4)}


def work(model):
    """The number of Python calls that it takes to optimize the model, and their greatest depth."""
    calls = depth = deepest = 0

    def count(frame, event, argument):
        nonlocal calls, depth, deepest
        if event == "call":
            calls, depth = calls + 1, depth + 1
            deepest = max(depth, deepest)
        elif event == "return":
            depth -= 1

    sys.setprofile(count)
    try:
        optimized = segops.optimize(model)
    finally:
        sys.setprofile(None)
    assert ours(optimized)
    return calls, deepest


# The other two grow faster at first, until they meet the bounds that the tests below are about.
@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in ("squares", "growing sizes")])
def test_each_block_adds_the_same_work_and_no_depth(name):
    segops.optimize(FAMILIES[name].with_blocks(3))  # What is done once does not count.
    # Some families take three blocks to reach their deepest call.
    (small, shallow), (medium, _), (large, deep) = (work(FAMILIES[name].with_blocks(n)) for n in (3, 4, 9))
    assert (large - medium) / 5 < (medium - small) * 1.01
    assert deep <= shallow


def test_each_output_adds_the_same_work():
    def model(count):
        outputs = ", ".join(f"float[N, 4] y{k}" for k in range(count))
        body = " ".join(f'y{k} = ScatterND<reduction = "add">(base, rows, x)' for k in range(count))
        return parse(f"(float[N, 4] base, int64[E, 1] rows, float[E, 4] x) => ({outputs})", body)

    _, small, medium, large = (work(model(count))[0] for count in (1, 2, 3, 43))
    assert (large - medium) / 40 < (medium - small) * 1.01


def chain(step, length, start="x"):
    """Steps that each make ``{1}`` from ``{0}``, and end in ``end``."""
    names = [start, *(f"step{k}" for k in range(1, length)), "end"]
    return " ".join(step.format(*pair) for pair in itertools.pairwise(names))


@pytest.mark.parametrize(("step", "length"), [("{1} = Mul({0}, {0})", 60), ("{1} = Mul({0}, x)", 1050)])
def test_a_long_product_is_not_searched_to_its_end(step, length):
    model = parse(SIGNATURE, chain(step, length) + ADD_ROWS.format("end"))
    assert ours(segops.optimize(model)) == {"ScatterReduce": 1}


@pytest.mark.parametrize("start", ["Add(second, second)", "Add(n, e)"])
def test_sizes_that_are_squared_over_and_over(start):
    body = f"n = Shape<end = 1>(base) e = Shape(index) k = {start} " + chain("{1} = Mul({0}, {0})", 70, "k")
    model = parse(SIGNATURE.replace(" y)", " y, int64[1] end)"), body + ADD_ROWS.format("x"))
    check_rewrite(model, ["ScatterReduce"], FEEDS)


@pytest.mark.parametrize(
    "body",
    [
        "big = ConstantOfShape(huge)",
        "big = Expand(f1, huge)",
        "n = Gather(huge, zero) big = Range(zero, n, one)",
        "square = Reshape(f1, ones) big = Tile(square, huge)",
        "big = ConstantOfShape(long)",
        "big = Reshape(x, long)",
        "big = Expand(x, long)",
    ],
)
def test_declared_sizes_cost_nothing(body):
    signature = SIGNATURE.replace("(float", "(int64[1000000000000] long, float", 1)
    body += " total = ReduceSum<keepdims = 0>(big) same = CastLike(total, x) z = Add(x, same)"
    constants = "int64[2] huge = {1000000000000, 1000000000000}, int64[2] ones = {1, 1}"
    optimized = segops.optimize(parse(signature, body + ADD_ROWS.format("z"), constants))
    assert not ours(segops.lower(optimized))


def nested_functions(levels, calls, innermost="Neg"):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = f"{header} F0 (x) => (end) {{ end = {innermost}(x) }}" + "".join(
        f"{header} F{k + 1} (x) => (end) {{ {chain(f'{{1}} = local.F{k}({{0}})', calls)} }}"
        for k in range(levels)
    )
    return parse(SIGNATURE, f"z = local.F{levels}(x)" + ADD_ROWS.format("z"), functions=functions)


@pytest.mark.parametrize("change", [segops.optimize, segops.lower, lambda model: segops.tap(model, "z")])
def test_functions_that_would_inline_without_end_are_refused(change):
    with pytest.raises(segops.InvalidModelError, match="functions expand to"):
        change(nested_functions(60, 2))
    with pytest.raises(segops.InvalidModelError, match="functions call each other more than 100 deep"):
        change(nested_functions(1100, 1))
    assert change(nested_functions(50, 1)).graph.node


@pytest.mark.parametrize("load", [segops.InferenceSession, segops.check_model])
def test_nor_does_a_session_inline_without_end(load):
    with pytest.raises(segops.InvalidModelError, match="functions expand to"):
        load(nested_functions(60, 2, "ai.segops.Fetch"))
