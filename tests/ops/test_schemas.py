"""Building and checking models."""

import onnx
import pytest

import onnx_segops as segops
from tests.support.graphs import FUNCTION, parse


def shapes(model):
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    values = (*inferred.graph.value_info, *inferred.graph.output)
    return {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attrs", "message"),
    [
        ("Pack", ["a"], ["y"], {}, "no operator Pack"),
        ("PackSegments", ["a", "b"], ["y"], {"maxlength": 2}, "attribute maxlength is unknown"),
        ("PackSegments", ["a", "b"], ["y"], {"max_length": 2.0}, "expected an integer"),
        ("PackSegments", ["a"], ["y"], {}, "input data is missing"),
        ("PackSegments", ["a", "b", "c", "d"], ["y"], {}, "has 4 inputs"),
        ("PackSegments", ["a", "b"], ["x", "y", "z"], {}, "has 3 outputs"),
        ("MergeSelectedRows", ["a", "b"], ["y"], {}, "output merged_values is missing"),
        ("SplitByRef", ["a"], ["y"], {"sections": 3}, "a list of integers"),
        ("SplitByRef", ["a"], ["y"], {"num": 2}, "has 1 outputs, expected 2"),
        ("Interpolate", ["a"], ["y"], {}, "neither scale nor size"),
        ("Fetch", "ab", ["y"], {}, "lists of names"),
    ],
)
def test_make_node_refuses(op, inputs, outputs, attrs, message):
    with pytest.raises(segops.InvalidInputError, match=message):
        segops.make_node(op, inputs, outputs, **attrs)


def test_make_node_takes_none_and_booleans():
    node = segops.make_node("Interpolate", ["x", None, "s"], ["y"], mode="linear", align_corners=True)
    assert (node.domain, list(node.input)) == ("ai.segops", ["x", "", "s"])
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {
        "mode": b"linear",
        "align_corners": 1,
    }


def test_sizes_are_kept_static_or_fresh():
    found = shapes(
        parse("""g (int64[N] n, float[T, W] x) => (float[?, ?, ?] a) {
            a, mask = ai.segops.PackSegments(n, x)
            b = ai.segops.PackSegments(n, x)
            c = ai.segops.PackSegments <max_length = 7> (n, x)
            rows, values = ai.segops.MergeSelectedRows(n, x)
        }""")
    )
    assert found["a"] == ["N", found["mask"][1], "W"]
    assert found["c"] == ["N", 7, "W"]
    assert found["values"] == [found["rows"][0], "W"]
    assert len({found["a"][1], found["b"][1], found["rows"][0], "N", "T", "W"}) == 6


def test_sizes_follow_propagated_shapes():
    found = shapes(
        parse("""g (float[1, 3, h, w] x, float[1, 3, H, 9] like) => (float[?, ?, ?, ?] y) {
            size = Shape <start = 2> (like)
            y = ai.segops.Interpolate(x, , size)
        }""")
    )
    assert found["y"] == [1, 3, "H", 9]


@pytest.mark.parametrize(
    "node",
    [
        "y = ai.segops.PackSegments <max_length = -2> (n, x)",
        "y = ai.segops.PackSegments <max_lenght = 2> (n, x)",
        "y = ai.segops.PackSegments (x, x)",
        "y, z = ai.segops.SplitByRef <num = 2> (x)",
        "y = ai.segops.Fetch <dims = [5, 3]> (x)",
    ],
)
def test_onnx_checker_refuses_what_the_graph_shows(node):
    template = "g (int64[N] n, float[5, 2] x) => (int64[N] same) {{ {} \n same = Identity(n) }}"
    onnx.checker.check_model(parse(template.format("y = ai.segops.PackSegments(n, x)")), full_check=True)
    with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
        onnx.checker.check_model(parse(template.format(node)), full_check=True)
    with pytest.raises(segops.InvalidInputError):
        segops.check_model(parse(template.format(node)))


def test_check_model_refuses_unknown_operators_of_our_domain_only():
    segops.check_model(parse("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }"))
    inside = f"""g (float[2] x) => (float[2] y) {{ y = local.f(x) }}
        {FUNCTION} f (a) => (b) {{ b = ai.segops.Nope(a) }}"""
    with pytest.raises(onnx.checker.ValidationError, match="no operator Nope"):
        segops.check_model(parse(inside))
