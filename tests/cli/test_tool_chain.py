"""Models as other tools leave them: saved by onnxruntime, in a download cache, or in another format."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnx_segops as segops
from onnx_segops.runtime import pickling
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY
from tests.support.commands import command, refusal
from tests.support.rewrites import ours, parse
from tests.support.runners import HAS_CUDA, options, require, session

BACKENDS = ["cpu", "python", *(["cuda"] if HAS_CUDA else [])]
FEEDS = {"index": np.array([1, 1]), "x": np.float32([[1], [2]])}
SUMS = [[7], [10], [7]]
READERS = [["check"], ["run", "feeds.npz"], ["optimize", "out.onnx"], ["lower", "out.onnx"]]


def build():
    body = 'rows = Unsqueeze(index, last) sums = ScatterND<reduction = "add">(table, rows, x) y = Relu(sums)'
    model = parse("(int64[E] index, float[E, 1] x) => (float[N, 1] y)", body)
    model.graph.initializer.append(numpy_helper.from_array(np.full((3, 1), 7, np.float32), "table"))
    return model


def results(opened):
    return [array.tolist() for array in opened.run(None, FEEDS)]


def version(model):
    return next(opset.version for opset in model.opset_import if opset.domain == segops.DOMAIN)


def saved_by_onnxruntime(model, name, backend="cpu"):
    require(backend)
    settings = options()
    settings.optimized_model_filepath = name
    opened = segops.InferenceSession(model, settings, backend=backend)
    assert results(opened) == [SUMS] and settings.optimized_model_filepath == name
    return name


def check_commands(path):
    assert "can rewrite" in command("check", path)
    assert "results match" in command("optimize", path, "fast.onnx", "--verify", "feeds.npz")
    command("lower", path, "plain.onnx")
    assert ours(onnx.load("fast.onnx"))
    assert results(session("fast.onnx")) == results(session("plain.onnx")) == [SUMS]
    command("run", path, "feeds.npz", "--fetch", "sums", "-o", "out.npz")
    assert np.load("out.npz")["sums"].tolist() == SUMS


def in_a_cache(model, name="model.onnx"):
    """The model and its data as links into a folder of blobs."""
    for folder in ("cache/blobs", "cache/snapshots/main"):
        os.makedirs(folder)
    onnx.save(model, "first.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for file, link, blob in (("first.onnx", name, "1f"), ("weights", "weights", "2e")):
        shutil.move(file, f"cache/blobs/{blob}")
        os.symlink(f"../../blobs/{blob}", f"cache/snapshots/main/{link}")
    return f"cache/snapshots/main/{name}"


def with_folder(path):
    settings = options()
    settings.add_session_config_entry(EXTERNAL_DATA_ENTRY, os.path.dirname(path))
    return settings


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("feeds.npz", **FEEDS)


def test_a_standard_model_that_onnxruntime_saved():
    model = build()
    del model.opset_import[1:]
    path = saved_by_onnxruntime(model, "saved.onnx")
    assert version(onnx.load(path)) == 1000
    check_commands(path)
    for made in (segops.optimize(path), segops.tap(path, "sums")):
        assert version(made) == 1
        segops.check_model(made)
    assert results(session(segops.make_portable(path))) == [SUMS]


@pytest.mark.parametrize("backend", BACKENDS)
def test_our_nodes_need_no_stated_version(backend):
    model = segops.optimize(build())
    stated = next(opset for opset in model.opset_import if opset.domain == segops.DOMAIN)
    stated.version = 1000
    segops.check_model(model)
    assert results(session(model, backend)) == results(segops.ReferenceEvaluator(model)) == [SUMS]
    for stated.version in (segops.DOMAIN_VERSION + 1, 999, 1001):
        with pytest.raises(segops.InvalidModelError, match="upgrade"):
            session(model, backend)


def test_onnxruntime_keeps_a_version_that_is_stated():
    """So a model of a later release is still refused after onnxruntime has saved it."""
    model = segops.optimize(build())
    next(opset for opset in model.opset_import if opset.domain == segops.DOMAIN).version = 77
    settings = options()
    settings.optimized_model_filepath = "saved.onnx"
    settings.register_custom_ops_library(segops.get_library_path())
    ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    assert "version 77" in refusal("check", "saved.onnx")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_session_saves_the_model_without_its_own_edits(backend):
    path = saved_by_onnxruntime(segops.tap(segops.optimize(build()), "sums"), "saved.onnx", backend)
    segops.check_model(path)
    for other in BACKENDS:
        opened = session(path, other)
        assert results(opened) == [opened.fetch(FEEDS)[0].tolist()] == [SUMS]


def test_onnxruntimes_own_operators_in_the_standard_domain():
    body = "a = LayerNormalization(x, x) b = SimplifiedLayerNormalization(a, x) y = {}(b)"
    segops.check_model(parse("(float[2] x) => (float[2] y)", body.format("MemcpyToHost"), opset=14))
    with pytest.raises(segops.InvalidModelError, match="No Op registered for Memcpy "):
        segops.check_model(parse("(float[2] x) => (float[2] y)", body.format("Memcpy"), opset=14))


def test_commands_in_a_cache():
    path = in_a_cache(build(), "model.pb")
    check_commands(path)
    segops.check_model(path)
    assert results(segops.ReferenceEvaluator(path)) == [SUMS]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fetches", [False, True])
def test_sessions_in_a_cache(backend, fetches, monkeypatch):
    require(backend)
    model = segops.optimize(build())
    path = in_a_cache(segops.tap(model, "sums") if fetches else model)
    settings = with_folder(path)
    for opened in (
        segops.InferenceSession(path, backend=backend),
        segops.InferenceSession(segops.tap(path, "y"), settings, backend=backend),
        segops.InferenceSession(Path(path).read_bytes(), settings, backend=backend),
    ):
        assert results(opened) == [SUMS]
        assert all(column.tolist() == SUMS for column in opened.fetch(FEEDS))
        opened.io_binding()  # It may load the model again.
        for largest in (1 << 30, 0):
            monkeypatch.setattr(pickling, "_LARGEST_CARRIED", largest)
            assert results(pickle.loads(pickle.dumps(opened))) == [SUMS]
    assert settings.get_session_config_entry(EXTERNAL_DATA_ENTRY) == os.path.dirname(path)


@pytest.mark.parametrize("moved", ["weights", "model.onnx"])
def test_data_outside_the_real_folder_is_refused(moved):
    path = in_a_cache(segops.tap(build(), "sums"))
    link = Path(path).with_name(moved)
    os.mkdir("elsewhere")
    shutil.move(link.resolve(), "elsewhere/file")
    link.unlink()
    link.symlink_to(Path("elsewhere/file").absolute())
    message = "'weights' lie outside the model's folder"
    for name, *rest in READERS:
        assert message in refusal(name, path, *rest)
    for call in (segops.check_model, segops.optimize, segops.ReferenceEvaluator, session):
        with pytest.raises(segops.InvalidModelError, match=message):
            call(path)
    with pytest.raises(segops.InvalidModelError, match=message):
        segops.InferenceSession(Path(path).read_bytes(), with_folder(path))


@pytest.mark.parametrize("name", ["json", "textproto", "onnxtxt"])
def test_text_formats_are_read(name):
    path = Path(f"model.{name}")
    onnx.save(build(), path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    check_commands(path)
    segops.check_model(path)
    assert results(pickle.loads(pickle.dumps(session(path)))) == [SUMS]
    shutil.copy(path, "renamed.onnx")
    assert f"the {name} format" in refusal("check", "renamed.onnx")
    for content in (path.read_bytes()[:-20], b"\xff\xfe{"):
        path.write_bytes(content)
        assert f"not an ONNX model in the {name} format" in refusal("check", path)
    path.write_bytes(build().SerializeToString())
    assert results(session(path)) == [SUMS]


def test_the_ort_format_only_runs():
    path = saved_by_onnxruntime(segops.optimize(build()), "model.ort")
    command("run", path, "feeds.npz", "-o", "out.npz")
    assert np.load("out.npz")["y"].tolist() == SUMS
    for name, *rest in (["run", "feeds.npz", "--fetch", "y"], *(r for r in READERS if r[0] != "run")):
        assert "is in ORT format" in refusal(name, path, *rest)
    with pytest.raises(segops.InvalidModelError, match="is in ORT format"):
        segops.check_model(Path(path).read_bytes())


@pytest.mark.parametrize("external", [False, True])
def test_an_output_has_the_format_of_its_name(external):
    onnx.save(build(), "in.onnx", save_as_external_data=external, size_threshold=0)
    for name in ("out.json", "out.json", "out.textproto"):
        command("optimize", "in.onnx", name)
        assert ours(onnx.load(name)) and results(session(onnx.load(name))) == results(session(name)) == [SUMS]
    assert "onnxtxt format" in refusal("lower", "in.onnx", "out.onnxtxt")
    assert "ORT format" in refusal("optimize", "in.onnx", "out.ort")
    assert "json format" in refusal("run", "in.onnx", "feeds.npz", "-o", "results.json")


def test_float16_never_rounds_a_scale():
    body = 'y = ai.segops.Interpolate<mode = "nearest">(x, scale)'
    model = parse("(float[1, 1, 10] x) => (float[1, 1, W] y)", body, "float scale = {1.1}")
    with pytest.raises(segops.InvalidModelError, match="scale has type float16, expected float32"):
        session(convert_float_to_float16(model))
    half = convert_float_to_float16(model, op_block_list=["Interpolate"])
    assert session(half).run(None, {"x": np.ones((1, 1, 10), np.float16)})[0].shape == (1, 1, 11)
