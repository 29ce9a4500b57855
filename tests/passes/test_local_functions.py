"""Local functions that ``optimize`` has to inline."""

import numpy as np
import pytest

import onnx_segops as segops
from tests.support.rewrites import assert_same, check_rewrite, normal, ours, parse
from tests.support.runners import session
from tests.support.stock import run_stock

SIGNATURE = "(float[N, 4] base, int64[E, 1] index, float[E, 4] x, bool flag) => (float[N, 4] y)"
FEEDS = {"base": normal(5, 4), "index": np.array([[3], [0], [3]]), "x": normal(3, 4), "flag": np.array(True)}
HEADER = '<domain: "local", opset_import: ["": 18, "local": 1]>'
ADD = 'ScatterND<reduction = "add">'
CHOICE = """If(flag) <then_branch = yes () => (float[N, 4] a) {{ a = Neg({0}) }},
    else_branch = no () => (float[N, 4] b) {{ b = Abs({0}) }}>"""


@pytest.mark.parametrize(
    ("body", "function"),
    [
        pytest.param(
            "z = local.F(base, index, x) y = " + CHOICE.format("z"),
            f"F (h, i, m) => (r) {{ a = Relu(h) r = {ADD}(a, i, m) }}",
            id="a name of a later subgraph",
        ),
        pytest.param(
            "a = Relu(base) y = local.F(a, index, x, flag)",
            f"F (h, i, m, flag) => (r) {{ s = {ADD}(h, i, m) r = {CHOICE.format('s')} }}",
            id="a subgraph with a name of the caller's",
        ),
        pytest.param(
            "y = local.F(base, index, x)",
            f"F (h, i, m, low) => (r) {{ s = {ADD}(h, i, m) r = Clip(s, low) }}",
            id="an omitted input",
        ),
        pytest.param(
            "y = local.F(base, index, x)",
            """F <how: string = "max", alpha> (h, i, m) => (r) {
                s = ScatterND<reduction: string = @how>(h, i, m) r = Elu<alpha: float = @alpha>(s) }""",
            id="a default and an absent attribute",
        ),
    ],
)
def test_inlining_keeps_the_results(body, function):
    model = parse(SIGNATURE, body, functions=HEADER + function)
    assert not check_rewrite(model, ["ScatterReduce"], FEEDS).functions


def test_an_omitted_output_that_the_function_reads():
    function = HEADER + f"F (h, i, m) => (s, r) {{ s = {ADD}(h, i, m) r = Neg(s) }}"
    model = parse(SIGNATURE, "unused, y = local.F(base, index, x)", functions=function)
    expected = run_stock(model, FEEDS)
    model.graph.node[0].output[0] = ""
    assert_same(session(segops.optimize(model)).run(None, FEEDS), expected)


def test_a_function_of_an_opset_that_means_the_same():
    function = HEADER.replace("18", "19") + f"F (h, i, m) => (r) {{ r = {ADD}(h, i, m) }}"
    check_rewrite(
        parse(SIGNATURE, "y = local.F(base, index, x)", functions=function), ["ScatterReduce"], FEEDS
    )


def test_a_function_of_an_opset_that_differs():
    function = HEADER.replace("18", "11") + "F (h) => (r) { r = Softmax(h) }"
    with pytest.raises(segops.InvalidModelError, match="its Softmax is of opset 11"):
        segops.optimize(parse(SIGNATURE, f"z = local.F(base) y = {ADD}(z, index, x)", functions=function))


def test_lowering_an_old_model_with_functions():
    function = HEADER.replace("18", "13") + "F (h) => (r) { r = ReduceMax<axes = [0]>(h) }"
    body = "i = Squeeze(index, last) s = ai.segops.ScatterReduce(x, i, , base) m = local.F(s) y = Add(s, m)"
    model = parse(SIGNATURE, body, opset=13, functions=function)
    lowered = segops.lower(model)
    assert not ours(lowered)
    assert_same(run_stock(lowered, FEEDS), session(model).run(None, FEEDS))
