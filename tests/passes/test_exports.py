"""``optimize`` and ``diagnose`` on what torch's two exporters write."""

import functools

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from onnx_segops.graph.graphs import model_nodes, walk_graphs
from tests.support.exports import EXPORTS, load, recorded
from tests.support.rewrites import assert_same, check_left, messages, operators, ours
from tests.support.runners import session
from tests.support.stock import run_stock

TWO_STEPS = {"GatherScatterReduce": 2}
BECOMES = {
    "bag": {"EmbeddingBag": 1},
    "dlrm": {"EmbeddingBag": 4},
    "gcn": {**TWO_STEPS, "ScatterReduce": 1},
    "sage": TWO_STEPS,
    "gat": {**TWO_STEPS, "ScatterSoftmax": 2},
    "gin": {**TWO_STEPS, "ScatterReduce": 1},
    "din": {"PackSegments": 1},
    "lengths_sum_dynamo": {"SegmentReduce": 1},
    "lengths_sum_legacy": {"SegmentIds": 1},
    "dense_batch_fixed_dynamo": {"ScatterReduce": 1},
    "dense_batch": {},
    "index_add_legacy": {},
    "scatter_mean": {},
    "": {"ScatterReduce": 1},
}
WARNINGS = {
    "bag_max_legacy": {("wrong", "an empty bag gives -inf")},
    "dlrm_legacy": {("wrong", "an empty bag gives -inf")},
    "gat_legacy": {("risk", "clamped at zero")},
    "gat_noloops_legacy": {("risk", "clamped at zero")},
    "gin_meanpool_legacy": {("risk", "frozen at 3")},
    "gin_maxpool_legacy": {("risk", "frozen at 3"), ("wrong", "clamped at zero")},
    "dense_batch_legacy": {("wrong", "offsets were frozen"), ("risk", "padded batch is frozen")},
    "dense_batch_fixed_legacy": {("wrong", "offsets were frozen"), ("risk", "padded batch is frozen")},
    "index_add_dynamo": {("risk", "race")},
    "lengths_sum_dynamo": {("risk", "race")},
    "index_add_legacy": {("wrong", "overwrite")},
    "lengths_sum_legacy": {("wrong", "overwrite")},
    "scatter_mean_self_dynamo": {("wrong", "overwrite")},
    "scatter_mean_noself_dynamo": {("wrong", "overwrite")},
}
RUNS = [
    (name, check)
    for name, entry in EXPORTS.items()
    for check in ("small", "edge")
    if "ERROR" not in entry["checks"][check]
]


@functools.cache
def optimized(name):
    return segops.optimize(load(name))


def test_every_faulty_export_is_expected_to_get_a_warning():
    assert len(EXPORTS) == 41
    assert {name for name, entry in EXPORTS.items() if {*entry["checks"].values()} != {"match"}} <= {
        *WARNINGS
    }


@pytest.mark.parametrize("name", EXPORTS)
def test_what_it_becomes(name):
    before, after = load(name), optimized(name)
    older = segops.optimize(before, domain_version=1)
    assert ours(older) == next(counts for prefix, counts in BECOMES.items() if name.startswith(prefix))
    assert "Loop" not in operators(after)
    segops.check_model(after)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert segops.optimize(after) == after
    assert ours(after) or after == before


@pytest.mark.parametrize(("name", "check"), RUNS)
def test_results_are_kept_even_where_they_are_wrong(name, check):
    feeds, eager = recorded(name, check)
    expected = run_stock(load(name), feeds)
    assert_same(session(optimized(name), threads=2).run(None, feeds), expected)
    if EXPORTS[name]["checks"][check] == "match":
        assert_same(expected, eager, 1e-4)


@pytest.mark.parametrize(("name", "check"), [run for run in RUNS if run[1] == "edge"])
def test_the_way_back(name, check):
    feeds, _ = recorded(name, check)
    expected = run_stock(load(name), feeds)
    for standard in (segops.lower(optimized(name)), segops.make_portable(optimized(name))):
        segops.check_model(standard)
        assert_same(run_stock(standard, feeds, threads=2), expected)


@pytest.mark.parametrize("name", EXPORTS)
def test_diagnosis(name):
    findings, older = segops.diagnose(load(name)), segops.optimize(load(name), domain_version=1)
    rewrites = [f for f in segops.diagnose(load(name), domain_version=1) if f.kind == "rewrite"]
    assert len(rewrites) == ours(older).total()
    warnings, expected = [f for f in findings if f.kind != "rewrite"], WARNINGS.get(name, set())
    matches = [
        {(kind, text) for kind, text in expected if f.kind == kind and text in f.message} for f in warnings
    ]
    assert all(matches)
    assert set().union(*matches) == expected


@pytest.mark.parametrize("name", ["bag_pad_dynamo", "bag_mean_legacy", "gat_legacy", "din_gather_dynamo"])
def test_names_play_no_part(name):
    model, names = load(name), {"": ""}
    for graph in walk_graphs(model.graph):
        for item in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            item.name = names.setdefault(item.name, f"t{len(names)}")
    for node in model_nodes(model):
        node.name = ""
        for field in (node.input, node.output):
            field[:] = [names.setdefault(old, f"t{len(names)}") for old in field]
    assert ours(segops.optimize(model)) == ours(optimized(name))


@pytest.mark.parametrize("name", [name for name in EXPORTS if name.startswith(("bag", "sage", "gat_no"))])
def test_negative_indices(name):
    feeds, _ = recorded(name, "edge")
    key = load(name).graph.input[0 if name.startswith("bag") else 1].name
    count = 100 if name.startswith("bag") else len(feeds["x"])
    feeds[key] = feeds[key] - count * np.random.default_rng(0).integers(2, size=feeds[key].shape)
    assert_same(session(optimized(name)).run(None, feeds), run_stock(load(name), feeds))


@pytest.mark.parametrize("scale", [30, 300])
def test_a_clamped_softmax_underflows_as_it_did(scale):
    feeds, _ = recorded("gat_noloops_legacy")
    feeds["x"] = feeds["x"] * scale
    expected = run_stock(load("gat_noloops_legacy"), feeds)
    found = session(optimized("gat_noloops_legacy")).run(None, feeds)
    assert_same([found[0] / scale], [expected[0] / scale], 1e-3)


def test_the_race_is_gone():
    rng = np.random.default_rng(0)
    arrays = np.zeros((10, 64), np.float32), rng.integers(10, size=20_000), np.ones((20_000, 64), np.float32)
    model = optimized("index_add_dynamo")
    (sums,) = session(model, threads=4).run(
        None, {v.name: a for v, a in zip(model.graph.input, arrays, strict=True)}
    )
    np.testing.assert_array_equal(sums[:, 63], np.bincount(arrays[1]))
    assert not messages(model, "risk")


def with_last_offset(name):
    """The dynamo export of a mean or a maximum, with the end of the last bag as an input."""
    model = load(name)
    offsets, nodes = model.graph.input[1].name, model.graph.node
    (joined,) = (node for node in nodes if node.op_type == "Concat")
    joined.input[1] = "final"
    model.graph.input.append(onnx.helper.make_tensor_value_info("final", onnx.TensorProto.INT64, [1]))
    return model, model.graph.input[0].name, offsets


@pytest.mark.parametrize("name", ["bag_mean_dynamo", "bag_max_dynamo"])
@pytest.mark.parametrize("end", [2, 4, 7])
def test_ids_past_the_last_offset(name, end):
    model, ids, offsets = with_last_offset(name)
    feeds = {ids: np.arange(7), offsets: np.array([0, 2, 2]), "final": np.array([end])}
    after = segops.optimize(model)
    assert ours(after) == {"EmbeddingBag": 1}
    assert_same(session(after).run(None, feeds), run_stock(model, feeds))
    assert "past the last offset" in messages(model, "risk")[0]


def edited(name, op_type, edit, which=0):
    model = load(name)
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    body = onnx.ModelProto(graph=loop.attribute[0].g)
    edit([node for node in model_nodes(body) if node.op_type == op_type][which])
    loop.attribute[0].g.CopyFrom(body.graph)
    return model


def become(op_type):
    return lambda node: setattr(node, "op_type", op_type)


def swap(a, b):
    def edit(node):
        node.input[a], node.input[b] = node.input[b], node.input[a]

    return edit


@pytest.mark.parametrize(
    ("name", "op_type", "edit", "which"),
    [
        ("bag_sum_legacy", "Slice", swap(1, 2), 0),
        ("bag_psw_legacy", "Slice", swap(1, 2), 1),
        ("bag_psw_legacy", "Mul", become("Add"), 0),
        ("bag_sum_dynamo", "Equal", become("Less"), 0),
        ("bag_sum_dynamo", "Add", become("Sub"), 2),
        ("bag_sum_dynamo", "Add", become("Mul"), -1),
        ("bag_sum_dynamo", "Less", become("LessOrEqual"), 0),
        ("bag_mean_dynamo", "ReduceMean", become("ReduceSum"), 0),
        ("bag_mean_dynamo", "Div", become("Mul"), 0),
        ("bag_mean_dynamo", "Sub", swap(0, 1), 1),
    ],
)
def test_a_loop_that_is_nearly_a_bag_stays(name, op_type, edit, which):
    check_left(edited(name, op_type, edit, which), "not known to reduce one run")


@pytest.mark.parametrize(
    ("op_type", "edit"),
    [("Not", become("Identity")), ("Concat", lambda node: node.input.append(node.input[1]))],
)
def test_a_loop_that_nearly_skips_padding_stays(op_type, edit):
    model = edited("bag_pad_dynamo", op_type, edit)
    assert segops.optimize(model) == model
