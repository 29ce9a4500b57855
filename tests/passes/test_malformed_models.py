"""Broken models are refused with the cause, and mutated ones give the same results or are refused."""

import sys

import onnx
import pytest

import onnx_segops as segops
from tests.support.commands import python
from tests.support.rewrites import parse

SIGNATURE = "(float[N, 4] base, int64[E, 1] index, float[E, 4] x) => (float[N, 4] y)"
ADD = 'ScatterND<reduction = "add">'
PASSES = [segops.optimize, segops.diagnose, segops.lower, segops.make_portable, lambda m: segops.tap(m, "x")]
BRANCH = "<then_branch = a () => (b) {{ b = Neg({0}) }}, else_branch = c () => (d) {{ d = Abs({0}) }}>"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"y = {ADD}(base, index)", "ScatterND node producing 'y': has 2 inputs, expected at least 3"),
        (f"y, z = {ADD}(base, index, x)", "has 2 outputs, expected at most 1"),
        (f"y = {ADD}(base, , x)", "input indices is missing"),
        ("y = ScatterND<reduction = 1>(base, index, x)", "attribute reduction has type INT, expected STRING"),
        ("y = Concat(base, x)", "attribute axis is missing"),
        (f"y = {ADD}(base, index, gone)", "needs 'gone'"),
        (f"z = {ADD}(base, index, x)", "the graph's output needs 'y'"),
        ("y = If(one)" + BRANCH.format("gone"), "Abs node producing 'd' needs 'gone'"),
        ("y = Neg(x) y = Abs(x)", "'y' is already defined"),
        (f"y = {ADD}(z, index, x) z = Neg(y)", "is part of a cycle"),
        ("y = If(one)" + BRANCH.format("y"), "is part of a cycle"),
    ],
)
def test_the_cause_is_named(body, message):
    for change in PASSES:
        with pytest.raises(segops.InvalidModelError, match=message):
            change(parse(SIGNATURE, body))


def test_a_function_that_calls_itself():
    function = '<domain: "local", opset_import: ["": 18, "local": 1]> Again (x) => (y) { y = local.Again(x) }'
    for change in PASSES:
        with pytest.raises(segops.InvalidModelError, match="Again calls itself"):
            change(parse(SIGNATURE, "y = local.Again(base)", functions=function))


def test_a_name_that_is_not_text():
    model = parse(SIGNATURE, f"inner = {ADD}(base, index, x) y = Neg(inner)")
    with pytest.raises(segops.InvalidModelError, match="is not UTF-8"):
        segops.optimize(model.SerializeToString().replace(b"inner", b"inn\xffr"))


def test_a_constant_with_too_few_elements():
    model = parse(SIGNATURE, f"twice = Mul(x, f1) y = {ADD}(base, index, twice)")
    model.graph.initializer[-1].dims.append(3)
    with pytest.raises(segops.InvalidModelError, match="tensor 'f1' is damaged"):
        segops.optimize(model)


def test_unsorted_nodes_are_accepted_as_onnxruntime_does():
    optimized = segops.optimize(parse(SIGNATURE, f"y = Neg(inner) inner = {ADD}(base, index, x)"))
    assert [node.op_type for node in optimized.graph.node][-2:] == ["ScatterReduce", "Neg"]
    onnx.checker.check_model(optimized)


@pytest.mark.skipif(sys.platform != "linux", reason="the trials fork, and read /proc")
def test_seeded_mutants():
    ended = python("-m", "tests.support.mutation_trials", "0", "12")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "same results after rewriting" in ended.stdout and "refused" in ended.stdout
