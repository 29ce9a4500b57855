"""Whatever is inferred about a tensor must hold when the model runs."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.facts import Facts
from tests.support.exports import load, recorded
from tests.support.rewrites import normal, parse
from tests.support.stock import run_stock


def check_facts(proto, feeds):
    model = ir.from_proto(proto)
    facts, values = Facts(model), [value for node in model.graph for value in node.outputs]
    del proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    arrays = {**feeds, **dict(zip((value.name for value in values), run_stock(proto, feeds), strict=True))}
    meanings = {}
    for value in (*model.graph.inputs, *values):
        tensor, array = facts[value], arrays[value.name]
        pairs = [] if tensor.shape is None else [*zip(tensor.shape, array.shape, strict=True)]
        pairs += [] if tensor.content is None else zip(tensor.content, array.ravel().tolist(), strict=True)
        for size, actual in pairs:
            assert actual == (size if isinstance(size, int) else meanings.setdefault(size, actual)), (
                value.name
            )
        assert tensor.fill is None or (array == tensor.fill).all(), value.name
        np.testing.assert_array_equal(arrays.get(tensor.same.name, array), array, strict=True)
        np.testing.assert_array_equal(arrays.get(tensor.flat.name, array).ravel(), array.ravel())
    return facts, {value.name: value for value in values}


@pytest.mark.parametrize(
    "name", ["gcn_legacy", "gcn_dynamo", "gat_legacy", "din_gather_legacy", "lengths_sum_dynamo"]
)
def test_exports(name):
    check_facts(load(name), recorded(name, "edge")[0])


@pytest.mark.parametrize(("n", "m"), [(0, 1), (1, 0), (1, 3), (3, 1), (2, 2), (5, 5)])
def test_slices_and_broadcasts_at_small_sizes(n, m):
    ends = {"zero1": 0, "two": 2, "minus": -2, "far": 2**63 - 1, "back": -(2**63)}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in ends.items())
    bounds = [*ends, "n", "m", "less"]
    body = "n = Shape(x) m = Shape(z) less = Sub(n, two) both = Add(x, z) same = Add(both, x) "
    body += "reversed = Slice(x, last, back, first, last) k = Squeeze(less) steps = Range(zero, k, one) "
    body += " ".join(f"{a}_{b} = Slice(x, {a}, {b})" for a in bounds for b in bounds)
    model = parse("(float[N] x, float[M] z) => (float[K] both)", body, constants)
    facts, values = check_facts(model, {"x": normal(n), "z": normal(m)})
    assert facts[values["same"]].shape == facts[values["both"]].shape
    assert facts.same(values["zero1_n"]).name == facts.same(values["zero1_far"]).name == "x"


def test_random_tensors_are_never_equal():
    model = ir.from_proto(
        parse("(float[N] x) => (float[N] b)", "a = RandomNormalLike(x) b = RandomNormalLike(x)")
    )
    (second,) = model.graph.outputs
    assert Facts(model).same(second) is second


def test_polynomials():
    n, m = sizes.unknown("n"), sizes.unknown("m")
    assert (n + m) * (n - m) == n * n - m * m
    assert n + 3 - n == 3
    assert sizes.quotient(n * m * 6 + n * 2, n * 2) == m * 3 + 1
    assert sizes.quotient(n * 3, 2) is sizes.quotient(n, m) is sizes.quotient(n, 0) is None
    assert sizes.never_negative(n * m + 1)
    assert not sizes.never_negative(n - 1)
    assert not sizes.never_negative(sizes.unknown("k", signed=True))
