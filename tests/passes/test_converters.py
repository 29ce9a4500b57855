"""``optimize`` and ``diagnose`` on what tf2onnx and paddle2onnx write."""

import functools
import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_segops as segops
from onnx_segops.graph.graphs import model_nodes
from onnx_segops.graph.versions import needed_version
from onnx_segops.passes.optimize import rewrite
from tests.support.commands import command
from tests.support.converters import ENTRIES, FOLDER, VARIANTS, load, recorded
from tests.support.rewrites import assert_same, check_rewrite, messages, normal, operators, ours, parse
from tests.support.runners import session
from tests.support.stock import run_stock

SLOW = {"Compress", "Mod", "NonZero", "Resize", "ScatterElements", "ScatterND", "Tile", "TopK", "Unique"}
# The rule that must report each fault of the index.
RULES = {
    "fails on zero rows": "no-rows",
    "an empty segment": "empty-segment",
    "rows of id -1": "negative-ids",
    "exported as an overwrite, where TensorFlow": "sum-as-overwrite",
    "exported as an overwrite, where Paddle": "overwrite",
    "where the rows of an index sum to 0": "zero-sum",
    "does not load": "scalar-scale",
    "an axis of size 1": "resize-to-one",
}
FUSED = {
    "tf_edge_softmax_a": ["ScatterSoftmax"],
    "tf_lookup_sum_a": ["GatherScatterReduce"],
    "tf_message_passing_a": ["GatherScatterReduce"],
    "tf_pad_row_splits_a": ["PackSegments"],
    "tf_ragged_mean_a": ["SegmentReduce"],
    "tf_recommender_a": ["GatherScatterReduce"] * 2,
    "tf_safe_lookup_mean_a": ["GatherScatterReduce"],
    "tf_segment_mean_a": ["ScatterReduce"],
    "tf_unsorted_mean_a": ["ScatterReduce"],
    "paddle_message_passing_a": ["GatherScatterReduce"],
    "paddle_scatter_mean_a": ["ScatterReduce"],
    "variants/tf_attention_rows_18": ["GroupEdges", "MessagePassing", "MessagePassing"],
    "variants/tf_attention_15": ["GroupEdges", "MessagePassing", "MessagePassing"],
    "variants/tf_gine_13": ["GroupEdges", "MessagePassing"],
    "variants/tf_pna_15": ["GroupEdges", "MessagePassing"],
    "variants/tf_ragged_embed_15": ["EmbeddingBag"],
    "variants/tf_sorted_softmax_15": ["ScatterSoftmax"],
    "variants/paddle_mean_16": ["ScatterReduce"],
}
# The quick tier takes one export of each form.
_FORMS = "bincount from_tensor pad_value_rowids repeat scatter_nd segment_max unsorted_max_dropped"
QUICK = {
    *FUSED,
    *(f"tf_{name}_a" for name in _FORMS.split()),
    *(n for n in ENTRIES if n.startswith("paddle")),
}


def tiered(names):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in names]


@functools.cache
def optimized(name, repair=False):
    return segops.optimize(load(name), repair=repair)


def version_of(model):
    return next((opset.version for opset in model.opset_import if opset.domain == segops.DOMAIN), 1)


def slow_operators(model):
    return Counter(node.op_type for node in model_nodes(model) if node.op_type in SLOW)


def assert_matches(model, name, kinds=None):
    loaded = session(model)
    for kind, (feeds, expected) in recorded(name).items():
        if kinds is None or kind in kinds:
            given = {arg.name: feeds[arg.name] for arg in loaded.get_inputs()}
            assert_same(loaded.run(None, given), expected, 1e-2 if expected[0].dtype == np.float16 else 1e-4)


@pytest.mark.parametrize("name", tiered(name for name, entry in ENTRIES.items() if entry["rewritable"]))
def test_it_is_rewritten_and_keeps_its_results(name):
    before, after, entry = load(name), optimized(name), ENTRIES[name]
    assert ours(after)
    assert not slow_operators(after)
    segops.check_model(after)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert segops.optimize(after) == after
    for kind, outcome in entry["stock"].items():
        if outcome == "differs" and "dropped" not in name:
            feeds, _ = recorded(name)[kind]
            assert_same(session(after).run(None, feeds), run_stock(before, feeds))
        elif outcome == "matches" or not name.startswith(("tf_unsorted_max", "tf_unsorted_min")):
            assert_matches(after, name, [kind])


@pytest.mark.parametrize("name", tiered(name for name, entry in ENTRIES.items() if entry["repairable"]))
def test_a_repair_gives_the_frameworks_results(name):
    segops.check_model(repaired := optimized(name, repair=True))
    assert_matches(repaired, name)
    assert not messages(repaired, "wrong")


@pytest.mark.parametrize("name", tiered(ENTRIES))
def test_diagnosis(name):
    entry, findings = ENTRIES[name], segops.diagnose(load(name))
    faults = {f.rule for f in findings if f.kind in ("wrong", "risk")} - {"scatter-race"}
    assert not [finding for finding in findings if finding.kind == "left"]
    if entry["detectable"]:
        assert next(rule for start, rule in RULES.items() if entry["fault"].startswith(start)) in faults
    else:
        assert not faults
    if "differs" not in entry["stock"].values() and entry["stock"]["ordinary"] == "matches":
        assert "wrong" not in {finding.kind for finding in findings}


@pytest.mark.parametrize("name", FUSED)
def test_the_results_fuse(name):
    assert sorted(ours(optimized(name)).elements()) == FUSED[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_other_opsets_types_and_options(name):
    segops.check_model(repaired := optimized(name, repair=True))
    assert ours(repaired)
    assert not slow_operators(repaired)
    assert_matches(repaired, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in VARIANTS if name.endswith(("_11", "_11s")) and "tf_" in name]
)
def test_a_rewrite_keeps_an_old_opset(name):
    after = optimized(name)
    assert next(opset.version for opset in after.opset_import if not opset.domain) == 11
    assert not slow_operators(after)
    assert_matches(after, name, ["ordinary"])


@pytest.mark.parametrize(
    ("name", "version"), [("tf_recommender_a", 1), ("tf_edge_softmax_a", 1), ("tf_message_passing_a", 2)]
)
def test_only_dropping_ids_takes_version_2(name, version):
    assert version_of(optimized(name)) == version


def for_version_1():
    """The slow tier takes each model that drops ids, or that is otherwise fused."""
    quick = "tf_unsorted_max_dropped_a", "tf_message_passing_a"
    words = "unsorted", "readout", "attention", "pna", "cond", "loop", "segment_max"
    for name in (*ENTRIES, *VARIANTS):
        tier = pytest.mark.slow if any(word in name for word in words) else pytest.mark.exhaustive
        yield pytest.param(name, marks=() if name in quick else tier)


@pytest.mark.parametrize("name", list(for_version_1()))
def test_version_1_has_every_rewrite_and_repair(name):
    entry = ENTRIES.get(name, {"rewritable": True, "repairable": True})
    for repair in (False, True):
        outcome = rewrite(load(name), repair, domain_version=1)
        after = outcome.model or load(name)
        assert version_of(after) == needed_version(model_nodes(after)) == 1
        assert not [f for f in outcome.findings if f.kind == "left" or "version" in f.message]
        written = {f.message.split()[0].rstrip(",") for f in outcome.findings if f.kind == "rewrite"}
        assert written <= {f"{segops.DOMAIN}.{op_type}" for op_type in ours(after)}
    if entry["rewritable"] or entry["repairable"]:
        segops.check_model(after)
        assert not slow_operators(after)
        assert "wrong" not in {finding.kind for finding in outcome.findings}
        assert_matches(after, name)


def test_version_1_drops_negative_ids_and_refuses_large_ones(tmp_path):
    name = "tf_unsorted_sum_dropped_a"
    command("optimize", FOLDER / f"{name}.onnx", tmp_path / "old.onnx", "--domain-version", 1)
    older = onnx.load(tmp_path / "old.onnx")
    assert version_of(older) == 1
    assert_matches(older, name)
    feeds, (expected,) = recorded(name)["ordinary"]
    feeds["ids"][0] = len(expected)
    with pytest.raises(segops.InvalidInputError, match=r"index\[0\]"):
        session(older).run(None, feeds)


def test_edge_inputs_of_unrelated_names_may_hold_one_row_for_all():
    name = "variants/tf_gine_13"
    feeds, _ = recorded(name)["ordinary"]
    for one in ("source", "e"):
        given = feeds | {one: feeds[one][:1]}
        assert_same(session(optimized(name)).run(None, given), run_stock(load(name), given), 1e-4)


def test_attention_drops_an_edge_from_its_softmax_too():
    name = "variants/tf_attention_rows_18"
    feeds, expected = recorded(name)["ordinary"]
    feeds["edges"] = np.insert(feeds["edges"], [0, 5], [[1], [-1]], axis=1)
    assert_same(session(optimized(name)).run(None, feeds), expected, 1e-4)


@pytest.mark.parametrize("name", ["tf_lookup_sum_a", "tf_safe_lookup_mean_a"])
def test_a_column_of_indices_is_read_with_a_stride(name):
    nodes = optimized(name).graph.node
    assert {node.op_type for node in nodes if "places" in node.input} == {"Reshape"}


@pytest.mark.parametrize("name", ["tf_safe_lookup_mean_a", "tf_unsorted_mean_a", "tf_pad_value_rowids_a"])
def test_the_way_back(name):
    for feeds, expected in recorded(name).values():
        assert_same(run_stock(segops.lower(optimized(name)), feeds), expected, 1e-4)


def nameless(name):
    model = load(name)
    for node in model_nodes(model):
        node.name = ""
    return model


@pytest.mark.parametrize("name", ["tf_recommender_a", "tf_safe_lookup_mean_a", "tf_segment_mean_a"])
def test_rewrites_need_no_names(name):
    after = segops.optimize(nameless(name))
    assert ours(after) == ours(optimized(name))
    assert_matches(after, name, ["ordinary", "empty"])


def test_a_maximum_without_names_is_not_guessed_at():
    (message,) = messages(nameless("tf_segment_max_a"), "wrong")
    assert "cannot be repaired: the nodes' names no longer tell" in message


@pytest.mark.parametrize(("name", "ids"), [("tf_segment_max_a", "ids"), ("tf_edge_softmax_a", "target")])
def test_a_negative_id_is_refused_where_tensorflow_refuses_it(name, ids):
    feeds, _ = recorded(name)["ordinary"]
    feeds[ids][0] = -1
    with pytest.raises(segops.InvalidInputError, match=r"index\[0\] is -1"):
        session(optimized(name)).run(None, feeds)


def test_a_safe_lookup_prunes_any_negative_id_and_refuses_a_row_out_of_range():
    name = "tf_safe_lookup_mean_a"
    feeds, _ = recorded(name)["ordinary"]
    feeds["ids"][::2] = -1000
    assert_same(session(optimized(name)).run(None, feeds), run_stock(load(name), feeds))
    for row in (feeds["dense_shape"][0], -2):
        feeds["ids"][-1], feeds["places"][-1, 0] = 0, row
        with pytest.raises(segops.InvalidInputError, match="index"):
            session(optimized(name)).run(None, feeds)


@pytest.mark.parametrize("name", ["tf_safe_lookup_mean_a", "tf_safe_lookup_sum_weighted_a"])
def test_a_safe_lookup_of_a_matrix_neither_clears_nor_reshapes_its_result(name):
    kinds = [node.op_type for node in optimized(name).graph.node]
    assert not {"Mul", "Reshape"} & set(kinds[kinds.index("GatherScatterReduce") :])
    assert "ReduceProd" not in kinds


def as_our_handlers_write(body):
    signature = "(float[5, 2] table, int64[T] ids, int64[S] splits) => (float[N, 2] y)"
    start = """starts = Slice(splits, first, last) ends = Slice(splits, second, end)
        lengths = Sub(ends, starts) rows = ai.segops.SegmentIds(lengths) size = Size(splits)"""
    return parse(signature, f"{start} {body}", "int64[1] end = {9223372036854775807}")


RAGGED = {"table": normal(5, 2), "ids": np.array([4, -1, 0, 0]), "splits": np.array([0, 3, 3, 4, 4])}


@pytest.mark.parametrize("picks", ["distinct", "ids"])
def test_a_lookup_of_distinct_ids_reads_the_table_itself(picks):
    model = as_our_handlers_write(f"""distinct, where, inverse = Unique<sorted = 0>(ids)
        picked = Gather(table, {picks}) narrow = Cast<to = 6>(inverse)
        y = ai.segops.GatherScatterReduce<reduction = "mean">(picked, narrow, rows)""")
    after = check_rewrite(model, ["GatherScatterReduce", "SegmentIds"], RAGGED)
    assert ("Unique" in operators(after)) == (picks == "ids")


@pytest.mark.parametrize(
    ("count", "expected"),
    [("Sub(size, one)", ["EmbeddingBag"]), ("Identity(size)", ["GatherScatterReduce", "SegmentIds"])],
)
def test_a_ragged_reduction_counted_by_its_splits_is_a_bag(count, expected):
    body = f"count = {count} picked = Gather(table, ids) y = ai.segops.ScatterReduce(picked, rows, count)"
    empty = RAGGED | {"ids": RAGGED["ids"][:0], "splits": np.array([0])}
    check_rewrite(as_our_handlers_write(body), expected, RAGGED, empty)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (0, 0)])
@pytest.mark.parametrize("name", ["tf_safe_lookup_mean_a", "tf_safe_lookup_sum_weighted_a"])
def test_a_safe_lookup_takes_a_sparse_tensor_with_no_cells(name, shape):
    feeds, (expected,) = recorded(name)["empty"]
    found = session(optimized(name)).run(None, feeds | {"dense_shape": np.array(shape)})
    assert_same(found, [np.zeros((shape[0], expected.shape[1]), np.float32)])


def test_row_ids_that_decrease_are_refused():
    feeds, _ = recorded("tf_pad_value_rowids_a")["ordinary"]
    feeds["value_rowids"][0] = feeds["value_rowids"][-1]
    with pytest.raises(segops.InvalidInputError, match="the row ids 'value_rowids' do not decrease"):
        session(optimized("tf_pad_value_rowids_a")).run(None, feeds)


def first(model, op_type, skip=0):
    return [node for node in model.graph.node if node.op_type == op_type][skip]


def set_attribute(node, name, value):
    next(a for a in node.attribute if a.name == name).CopyFrom(helper.make_attribute(name, value))


def set_input(model, node, position, array):
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), "changed"))
    node.input[position] = "changed"


def filled(model, skip, array):
    set_attribute(first(model, "ConstantOfShape", skip), "value", numpy_helper.from_array(array))


LOOK_ALIKES = {
    "another neutral row": ("tf_segment_max_a", lambda m: filled(m, 0, np.float32([0]))),
    "a grid of first rows": ("tf_segment_max_a", lambda m: filled(m, 1, np.int64([0]))),
    "only the least ids": ("tf_segment_max_a", lambda m: set_input(m, first(m, "TopK"), 1, [1])),
    "two rows a segment": ("tf_segment_max_a", lambda m: set_input(m, first(m, "Mod"), 1, 1)),
    "cells counted from 1": (
        "tf_pad_row_splits_a",
        lambda m: set_attribute(first(m, "CumSum"), "exclusive", 0),
    ),
    "steps that never start again": ("tf_pad_value_rowids_a", lambda m: set_input(m, first(m, "Sub"), 0, 2)),
    "lines of another width": (
        "tf_from_tensor_a",
        lambda m: set_input(m, first(m, "Less"), 0, np.arange(4, dtype=np.float32)),
    ),
}


@pytest.mark.parametrize("change", LOOK_ALIKES)
def test_a_look_alike_is_left_with_a_reason(change):
    name, edit = LOOK_ALIKES[change]
    edit(model := load(name))
    assert segops.optimize(model) == model
    assert len(messages(model, "left")) == 1


def test_a_width_that_is_known_only_at_run_time():
    model = load("variants/tf_padids_shape_15")
    wanted = first(model, "Where").input[2]
    model.graph.initializer.remove(next(t for t in model.graph.initializer if t.name == wanted))
    model.graph.input.append(helper.make_tensor_value_info(wanted, onnx.TensorProto.INT64, [2]))
    after = segops.optimize(model)
    assert ours(after)["PackSegments"] == 1
    for shape in ([2, 1], [9, 6], [-1, 2], [3, -1], [0, 0]):
        feeds = recorded("variants/tf_padids_shape_15")["edge"][0] | {wanted: np.array(shape)}
        assert_same(session(after).run(None, feeds), run_stock(model, feeds))


def cubic(target, options="", constants=""):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        resize (float[N, 2, H, W] x, int64[2] size) => (float[N, 2, A, B] y) <{constants}> {{
            y = Resize<mode = "cubic" {options}>(x, , {target})
        }}
    """)


@pytest.mark.parametrize(
    "model",
    [
        cubic("s", constants="float[4] s = {1, 1, 0.35, 1}"),
        cubic("s", constants="float[4] s = {1, 1, 0.25, 0.6}"),
        cubic("s", ', coordinate_transformation_mode = "align_corners"', "float[4] s = {1, 1, 0.3, 1.7}"),
        cubic("s", ', coordinate_transformation_mode = "pytorch_half_pixel"', "float[4] s = {1, 1, 1.1, 3}"),
        cubic(", size", ", axes = [2, 3]"),
    ],
)
def test_bicubic_keeps_its_results_where_an_axis_shrinks_to_one(model):
    after = segops.optimize(model)
    assert ours(after) == {"Interpolate": 1}
    loaded = session(after)
    for shape, size in (((5, 5), [1, 5]), ((4, 3), [4, 1]), ((7, 2), [1, 1]), ((19, 12), [6, 30])):
        feeds = {"x": normal(1, 2, *shape), "size": np.array(size)}
        assert_same(loaded.run(None, feeds), run_stock(model, feeds), 1e-4)


@pytest.mark.parametrize(
    ("options", "scales", "reason"),
    [
        (", cubic_coeff_a = -0.5", "1, 1, 2, 2", "cubic_coeff_a"),
        (", antialias = 1", "1, 1, 0.5, 0.5", "antialias"),
        (', coordinate_transformation_mode = "asymmetric"', "1, 1, 2, 2", "asymmetric"),
        (', coordinate_transformation_mode = "pytorch_half_pixel"', "1, 1, 0.5, 2", "shrink to one"),
        ("", "1, 2, 2, 1", "last two"),
    ],
)
def test_other_cubic_resizes_stay(options, scales, reason):
    model = cubic("s", options, f"float[4] s = {{{scales}}}")
    assert segops.optimize(model) == model
    assert reason in messages(model, "left")[0]


def test_check_names_a_0d_scale_and_repair_makes_it_run(tmp_path):
    name = "paddle_bilinear_tensor_scale_a"
    source, target = FOLDER / f"{name}.onnx", tmp_path / "fixed.onnx"
    assert "0-D scale" in command("check", source, status=1)
    np.savez(tmp_path / "inputs.npz", **recorded(name)["ordinary"][0])
    options = "--repair", "--json", "--verify", tmp_path / "inputs.npz"
    findings = json.loads(command("optimize", source, target, *options))["findings"]
    assert (findings[0]["kind"], findings[0]["rule"]) == ("repaired", "scalar-scale")
    assert_matches(onnx.load(target), name)


@pytest.mark.slow
def test_each_of_several_safe_lookups_loses_its_reshapes():
    one, other = (onnx.compose.add_prefix(load("tf_safe_lookup_mean_a"), prefix) for prefix in "ab")
    for field in ("node", "input", "output", "initializer"):
        getattr(one.graph, field).extend(getattr(other.graph, field))
    after = segops.optimize(one)
    assert ours(after) == {"GatherScatterReduce": 2}
    assert not operators(after) & {"ReduceProd", "Concat"}
