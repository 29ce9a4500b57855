"""A model is parsed at most once, and serialised or copied only where that cannot be avoided."""

import pickle
import sys
from collections import Counter

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from tests.support.commands import command
from tests.support.runners import require, session

METHODS = {
    "FromString": "parse",
    "ParseFromString": "parse",
    "SerializeToString": "write",
    "CopyFrom": "copy",
}
WEIGHTS = np.ones(50_000, np.float32)
FEEDS = {"ids": np.array([2, 0, 1])}
BODIES = {
    "plain": "y = ai.segops.SegmentIds(ids)",
    "fetch": "y = ai.segops.SegmentIds(ids) f = ai.segops.Fetch(y)",
    "function": "y = local.Ids(ids)",
    "untyped": "g = com.microsoft.Gelu(w) a, b = ai.segops.SplitByRef<num = 2>(g) y = Neg(ids)",
}
FUNCTION = '<domain: "local", opset_import: ["ai.segops": 1]> Ids (a) => (b) { b = ai.segops.SegmentIds(a) }'


def build(kind):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "ai.segops": 1, "local": 1, "com.microsoft": 1]>
        weighty (int64[N] ids) => (int64[T] y, float[N] z) {{ {BODIES[kind]} z = Gather(w, ids) }}
        {FUNCTION if kind == "function" else ""}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


@pytest.fixture
def passes_over_weights(monkeypatch):
    """Gives a function that counts what protobuf does to whole models during a call."""
    counts = Counter()

    def counting(name):
        method = getattr(onnx.ModelProto, name)

        def call(*args, **kwargs):
            result = method(*args, **kwargs)
            model = result if name == "FromString" else args[0]
            is_ours = sys._getframe(1).f_globals["__name__"].startswith(("onnx_segops", "onnx."))
            if is_ours and any(tensor.name == "w" for tensor in model.graph.initializer):
                counts[METHODS[name]] += 1
            return result

        return staticmethod(call) if name == "FromString" else call

    for name in METHODS:
        monkeypatch.setattr(onnx.ModelProto, name, counting(name))

    def count(function, *args):
        counts.clear()
        function(*args)
        return dict(counts)

    return count


@pytest.mark.parametrize(
    ("kind", "backend", "writes"),
    [
        ("plain", "cpu", 0),
        ("plain", "python", 1),
        ("fetch", "cpu", 1),
        ("function", "cpu", 1),
        ("untyped", "cpu", 2),
    ],
)
def test_opening(kind, backend, writes, passes_over_weights, tmp_path):
    """An edited model is written for onnxruntime, and so is one whose types it is asked for."""
    require(backend)
    model = build(kind)
    data = model.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        assert Counter(passes_over_weights(session, source, backend)) == Counter(parse=1, write=writes)
    assert Counter(passes_over_weights(session, model, backend)) == Counter(
        write=1 + writes, copy=min(writes, 1)
    )
    assert model.SerializeToString() == data


def test_a_copy_and_a_twin_parse_once(passes_over_weights):
    assert passes_over_weights(pickle.dumps, opened := session(build("plain"))) == {}
    assert passes_over_weights(pickle.loads, pickle.dumps(opened)) == {"parse": 1}
    require("python")
    opened = session(build("plain"), "python")
    assert passes_over_weights(opened.io_binding) == {"parse": 1, "write": 1}
    assert passes_over_weights(opened.io_binding) == {}


@pytest.mark.parametrize("backend", ["cpu", "python"])
def test_the_caller_may_change_its_model_afterwards(backend):
    opened = session(model := build("plain"), backend)
    model.Clear()
    opened.set_providers(["CPUExecutionProvider"])
    for again in (opened, pickle.loads(pickle.dumps(opened))):
        assert again.run(["y"], FEEDS)[0].tolist() == [0, 0, 2]


def test_a_model_proto_without_a_graph():
    with pytest.raises(segops.InvalidModelError, match="no graph or no opset"):
        session(onnx.ModelProto())


@pytest.mark.parametrize(
    "arguments",
    [
        "check m.onnx",
        "run m.onnx in.npz -o out.npz",
        "lower m.onnx n.onnx",
        "optimize m.onnx n.onnx --verify in.npz",
    ],
)
def test_a_command_parses_once(arguments, passes_over_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(build("plain"), "m.onnx")
    np.savez("in.npz", **FEEDS)
    assert passes_over_weights(command, *arguments.split())["parse"] == 1
