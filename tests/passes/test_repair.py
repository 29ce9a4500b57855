"""``diagnose`` raises an alarm only where there is a fault, and ``repair`` gives torch's results."""

import json

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from tests.support.commands import command
from tests.support.exports import EXPORTS, FOLDER, load, recorded
from tests.support.rewrites import assert_same, ours, parse
from tests.support.runners import session

# Each faulty export, and a right one that becomes the same operators.
TWINS = {
    "bag_max_legacy": "bag_max_dynamo",
    "dlrm_legacy": "dlrm_dynamo",
    "gat_legacy": "gat_noloops_dynamo",
    "gat_noloops_legacy": "gat_noloops_dynamo",
    "gin_meanpool_legacy": "gin_meanpool_dynamo",
    "gin_maxpool_legacy": "gin_maxpool_dynamo",
    "dense_batch_fixed_legacy": "dense_batch_fixed_dynamo",
    "index_add_legacy": "index_add_dynamo",
    "lengths_sum_legacy": "lengths_sum_dynamo",
    "scatter_mean_self_dynamo": "scatter_add_dynamo",
    "scatter_mean_noself_dynamo": "scatter_add_dynamo",
}


def alarms(model, **options):
    found = segops.diagnose(model, **options)
    return [(f.kind, f.rule) for f in found if f.kind in ("wrong", "risk", "repaired")]


def by_torch(model, legacy=True):
    model.producer_name, model.ir_version = "pytorch", 8 if legacy else 10
    return model


@pytest.mark.parametrize("name", TWINS)
def test_a_repaired_export_gives_what_torch_does(name, caplog):
    model = load(name)
    repaired = segops.optimize(model, repair=True)
    assert model == load(name)
    assert caplog.messages
    assert all(message.startswith("repaired: ") for message in caplog.messages)
    for check in ("small", "edge"):
        feeds, eager = recorded(name, check)
        assert_same(session(repaired, threads=2).run(None, feeds), eager, 1e-4)
    assert ours(repaired) == ours(segops.optimize(load(TWINS[name])))
    assert set(alarms(repaired)) <= {("risk", "frozen-padding")}
    assert segops.optimize(repaired, repair=True) == repaired


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(EXPORTS.keys() - TWINS.keys() - {"dense_batch_legacy"}))
def test_a_right_export_is_not_repaired(name):
    assert segops.optimize(load(name), repair=True) == segops.optimize(load(name))


def test_what_cannot_be_repaired_stays_reported():
    found = {f.rule: f for f in segops.diagnose(load("dense_batch_legacy"), repair=True)}
    assert (found["frozen-offsets"].kind, found["frozen-padding"].kind) == ("repaired", "risk")
    assert "cannot be repaired" in found["frozen-padding"].message


def test_a_repaired_softmax_does_not_underflow():
    feeds, _ = recorded("gat_noloops_legacy")
    feeds["x"] = feeds["x"] * 300
    kept, repaired = (segops.optimize(load("gat_noloops_legacy"), repair=flag) for flag in (False, True))
    assert not np.allclose(session(kept).run(None, feeds)[0], session(repaired).run(None, feeds)[0], 0.1, 1)
    repaired = segops.optimize(load("gat_noloops_legacy"), repair=True, domain_version=1)
    softmaxes = [node for node in repaired.graph.node if node.op_type == "ScatterSoftmax"]
    padded = {node.output[0] for node in repaired.graph.node if node.op_type == "Concat"}
    assert [node.input[0] in padded for node in softmaxes] == [False, False]


@pytest.mark.parametrize(
    ("index", "repeats"),
    [
        ("j = Identity(i)", True),
        ("j = Unique(i)", False),
        ("u = Unique(i) n = Cast<to = 6>(u) r = Reshape(n, last) j = Cast<to = 7>(r)", False),
        ("u = Unique(i) big = Greater(u, one) j = Compress(u, big)", False),
        ("u = Unique(i) j = Add(u, one)", False),
        ("u = Unique(i) j = Mul(u, zero)", True),
        ("u = Unique(i) j = Gather(u, i)", True),
        ("u = Unique(x) j = Cast<to = 7>(u)", True),
        ("u, j = Unique(i)", False),
        ("u, p, j = Unique(i)", True),
        ("u, p, q, j = Unique(i)", True),
        ("n = Size(i) j = Range(zero, n, one)", False),
        ("n = Shape(i) t, j = TopK(i, n)", False),
        ("n = Shape(i) j, t = TopK(i, n)", True),
        ("t, p = TopK(m, second) j = Reshape(p, last)", True),
        ("p = NonZero(i) j = Gather(p, zero)", False),
        ("p = NonZero(m) j = Gather(p, zero)", True),
        ("n = Shape(i) j = Expand(second, n)", True),
        ("j = Constant<value_ints = [0, 2]>()", False),
        ("j = Constant<value_ints = [2, 2]>()", True),
        ("j = Constant<value_ints = [4, -1]>()", True),
    ],
)
def test_an_alarm_only_where_the_index_can_repeat(index, repeats):
    scatters = 'c = Unsqueeze(j, last) y = ScatterND<reduction = "add">(b, c, x) z = ScatterElements(b, j, x)'
    model = parse("(float[5] b, int64[E] i, float[T] x, float[R, C] m) => (y, z)", f"{index} {scatters}")
    assert alarms(model) == [("risk", "scatter-race"), ("risk", "overwrite")] * repeats
    assert not any("torch" in finding.message for finding in segops.diagnose(model))


@pytest.mark.parametrize(
    ("index", "scatter", "repeats"),
    [
        ("t, j = TopK(x, two)", "ScatterElements<axis = 1>", False),
        ("t, j = TopK(x, two)", "ScatterElements<axis = 0>", True),
        ("p = NonZero(x) j = Transpose(p)", "ScatterND", False),
        ("j = NonZero(x)", "ScatterND", True),
    ],
)
def test_indices_of_several_axes(index, scatter, repeats):
    body = f"{index} s = Shape(x) z = ConstantOfShape(s) w = {scatter}(z, j, u) y = Add(x, w)"
    model = by_torch(parse("(float[N, C] x, float[] u) => (y)", body, "int64[1] two = {2}", opset=13))
    assert alarms(model) == [("wrong", "sum-as-overwrite")] * repeats


@pytest.mark.parametrize("producer", ["", "tf2onnx"])
@pytest.mark.parametrize("name", ["index_add_legacy", "scatter_mean_self_dynamo", "bag_max_legacy"])
def test_torch_is_blamed_only_for_its_own_files(name, producer):
    model = load(name)
    model.producer_name = producer
    assert [kind for kind, _ in alarms(model, repair=True)] == ["risk"]
    assert not any("torch" in finding.message for finding in segops.diagnose(model))


def test_a_mean_without_its_traces_is_a_risk():
    model = load("scatter_mean_self_dynamo")
    model.graph.node[-1].name = ""
    assert alarms(model) == [("wrong", "mean-as-overwrite")]
    model.graph.node[-1].output[0] = model.graph.output[0].name = "y"
    assert alarms(model, repair=True) == [("risk", "overwrite")]


@pytest.mark.parametrize(
    ("index", "reduction", "after", "expected", "reason"),
    [
        ("label", "add", "Identity(s)", [("risk", "frozen-count")], "may be meant"),
        ("batch", "add", "Reshape(s, shape)", [("risk", "frozen-count")], "may hold the same number"),
        (
            "label",
            "max",
            "Identity(s)",
            [("risk", "clamped-at-zero"), ("risk", "frozen-count")],
            "may be meant",
        ),
    ],
)
def test_what_may_be_meant_is_not_repaired(index, reduction, after, expected, reason):
    body = f's = ScatterElements<reduction = "{reduction}">(z, {index}, x) y = {after}'
    constants = "float[3] z = {0, 0, 0}, int64[2] shape = {3, -1}"
    model = by_torch(parse(f"(float[N] x, int64[N] {index}) => (y)", body, constants))
    assert alarms(model, repair=True) == expected
    assert all(reason in f.message for f in segops.diagnose(model) if f.kind != "rewrite")
    assert segops.optimize(model, repair=True) == segops.optimize(model)


def test_a_repaired_count_frees_the_declared_shapes():
    body = 's = ScatterElements<reduction = "add">(z, batch, x) n = Size(s) y = Relu(s)'
    model = parse("(float[N] x, int64[N] batch) => (float[2] y, int64 n)", body, "float[2] z = {0, 0}")
    repaired = segops.optimize(onnx.shape_inference.infer_shapes(by_torch(model)), repair=True)
    y, n = session(repaired).run(None, {"x": np.float32([1, 2, 4]), "batch": np.array([0, 0, 2])})
    assert (y.tolist(), n) == ([3, 0, 4], 3)
    y, n = session(repaired).run(None, {"x": np.float32([1, 2]), "batch": np.array([0, 0])})
    assert (y.tolist(), n) == ([3, 0], 2)
    assert not repaired.graph.output[0].type.tensor_type.shape.dim[0].HasField("dim_value")


def test_the_given_model_keeps_the_names_in_its_subgraphs():
    branch = "g () => (float r) <float f0 = {2}> { r = Identity(f0) }"
    body = f"""k = If<then_branch = {branch}, else_branch = {branch}>(c) u = Mul(x, k)
        y = ScatterElements<reduction = "add">(x, i, u)"""
    model = parse("(float[N] x, int64[N] i, bool c) => (y)", body)
    before = model.SerializeToString()
    assert ours(segops.optimize(model))
    assert model.SerializeToString() == before


def test_check_serves_a_pipeline():
    wrong, risky = FOLDER / "index_add_legacy.onnx", FOLDER / "index_add_dynamo.onnx"
    assert "--repair" in command("check", wrong)
    assert "sum-as-overwrite" in command("check", wrong, "--strict", "--json", status=1)
    report = json.loads(command("check", risky, "--strict", "--json"))
    assert report["findings"] == [vars(finding) for finding in segops.diagnose(risky)]
    assert [finding["rule"] for finding in report["findings"]] == ["scatter", "scatter-race"]


def test_the_command_repairs_and_verifies(tmp_path):
    name, target = "gin_maxpool_legacy", tmp_path / "fixed.onnx"
    feeds, eager = recorded(name)
    np.savez(tmp_path / "in.npz", **feeds)
    flags = "--repair", "--json", "--verify", tmp_path / "in.npz"
    report = json.loads(command("optimize", FOLDER / f"{name}.onnx", target, *flags))
    assert {f["rule"] for f in report["findings"] if f["kind"] == "repaired"} == {
        "clamped-at-zero",
        "frozen-count",
    }
    assert_same(session(onnx.load(target)).run(None, feeds), eager, 1e-4)
    command("check", target, "--strict")
