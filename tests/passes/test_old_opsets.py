"""``lower`` converts an old model to opset 18, with the results that onnxruntime gave it, or refuses."""

import pytest
from onnx.defs import get_all_schemas_with_history

import onnx_segops as segops
from onnx_segops.graph.opsets import raise_opset
from tests.support.rewrites import assert_same, normal, parse
from tests.support.stock import run_stock

CONSTANTS = """float[4] mixed = {1, 1, 0.7, 1.6}, float[4] up = {1, 1, 1.5, 2.5}, float[0] none = {},
    float[4] close = {1, 1, 1.01, 0.99},
    int64[4] sizes = {1, 2, 7, 3}, float[1, 4] box = {0.4, 0.6, 3.2, 4.1}, float[2] two = {1, 2}"""
CASES = [
    *(
        (10, f'y = Resize<mode = "{mode}">(x, {by})')
        for mode in ("nearest", "linear")
        for by in ("mixed", "up", "close")
    ),
    *((9, f'y = Upsample<mode = "{mode}">(x, up)') for mode in ("nearest", "linear")),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
    (11, "y = Resize(x, none, none, sizes)"),
    (11, 'y = Resize<mode = "cubic">(x, none, mixed)'),
    *(
        (opset, f"y = {kind}{axis}(x)")
        for kind in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, axis in ((9, ""), (11, "<axis = -2>"), (12, "<axis = 0>"), (13, "<axis = 1>"))
    ),
    (10, "y = RoiAlign<output_height = 2, output_width = 2>(x, box, first)"),
    (16, "y = RoiAlign<output_height = 2, output_width = 2>(x, box, first)"),
    (10, "huge = Div(x, f0) y = Clip<min = -1.0>(huge)"),
    (10, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)"),
    (10, 'y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], mode = "edge">(x)'),
    (9, "y = Slice<starts = [1, -3], ends = [2, 99], axes = [1, 3]>(x)"),
    (9, "y = Slice<starts = [0, 1], ends = [1, 2]>(x)"),
    (9, "y, where = TopK<k = 2>(x)"),
    (9, "flat = Reshape(x, last) y = Scatter(flat, second, pick)"),
    (9, "y, mask = Dropout<ratio = 0.3>(x)"),
    (8, "y = BatchNormalization<spatial = 1, epsilon = 0.1>(x, two, two, two, two)"),
    (11, "rest, y = Split<axis = 2, split = [1, 4]>(x)"),
    (11, "rest, y = Split<axis = 1>(x)"),
    (13, "rest, y = Split<axis = 3>(x)"),
    (11, "y = Unsqueeze<axes = [-1, 0]>(x)"),
    (11, "y = Squeeze<axes = [0]>(x)"),
    (11, "y = Squeeze(x)"),
    *(
        (opset, f"y = Reduce{kind}{options}(x)")
        for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
        for opset, options in ((11, "<axes = [1, -1], keepdims = 0>"), (17, ""))
    ),
    (17, "size = Abs(x) y = ReduceLogSum<axes = [2]>(size)"),
    (
        11,
        """y = If(yes) <then_branch = a () => (float[?, ?, ?, ?] p) { p = Hardmax(x) },
            else_branch = b () => (float[?, ?, ?, ?] q) { q = Neg(x) }>""",
    ),
]


def old_model(opset, body, fetch="z = ai.segops.Fetch(x)"):
    constants = CONSTANTS + ", float[1] pick = {5}, bool yes = {1}"
    return parse("(float[B, 2, H, W] x) => (y, z)", f"{body} {fetch}", constants, opset)


@pytest.mark.parametrize(("opset", "body"), CASES)
def test_results_stay(opset, body):
    feeds = {"x": normal(1, 2, 5, 6)}
    expected = run_stock(old_model(opset, body, "z = Identity(x)"), feeds)
    for convert in (segops.lower, segops.make_portable):
        assert_same(run_stock(convert(old_model(opset, body)), feeds), expected)


@pytest.mark.parametrize(
    ("opset", "body", "why"),
    [
        (6, "y = Neg(x)", "too old"),
        (9, "y = ImageScaler(x)", "does not define it"),
        (9, "same, y = Dropout(x)", "mask is used"),
        (8, "y = BatchNormalization<spatial = 0>(x, two, two, two, two)", "for each element"),
        (11, 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, up)', "is gone"),
    ],
)
def test_what_has_no_equal_is_refused(opset, body, why):
    with pytest.raises(segops.InvalidModelError, match=f"cannot be converted from {opset}: .*{why}"):
        segops.lower(old_model(opset, body))


def test_every_operator_that_lost_an_attribute_or_changed_a_default_has_a_case():
    versions = {}
    for schema in sorted(get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain and schema.since_version <= 18:
            defaults = {name: str(a.default_value) for name, a in schema.attributes.items()}
            versions.setdefault(schema.name, {})[max(schema.since_version, 7)] = defaults
    changed = {
        name
        for name, history in versions.items()
        if any(not old.items() <= history[max(history)].items() for old in history.values())
    }
    assert {name for name in changed if not any(f"= {name}" in body for _, body in CASES)} == {"Scan"}


def test_a_converted_node_keeps_its_name_and_metadata():
    model = old_model(11, "y = Softmax(x)")
    model.graph.node[0].name = "attention"
    model.graph.node[0].metadata_props.add(key="layer", value="3")
    raise_opset(model)
    (node,) = (node for node in model.graph.node if node.output == ["y"])
    assert (node.name, node.metadata_props[0].value) == ("attention", "3")
