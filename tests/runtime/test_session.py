"""InferenceSession as a drop-in for onnxruntime's."""

import os
import sys
import threading

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import models
from tests.support.graphs import FUNCTION, parse
from tests.support.known_answers import f, i
from tests.support.runners import BACKENDS, HOST_BACKENDS, options, python, require, session

each_backend = pytest.mark.parametrize("backend", BACKENDS)
PACK = models.pack_segments(row_shape=(), presence_mask=False)
FEEDS = {"segments": i([1, 2]), "data": f([1, 2, 3])}
PACKED = [[1, 0], [2, 3]]

CONTROL_FLOW = f"""g (bool wanted, int64[N] n, float[T] x) => (float[?] y) {{
    y = If (wanted) <
        then_branch = a () => (float[?] t) {{ t = local.outer <how = "max"> (x, n) }},
        else_branch = b () => (float[?] e) {{
            twice = Constant <value = int64 {{2}}> ()
            e = Loop (twice, , x) <body = c (int64 k, bool on, float[?] v) => (bool next, float[?] w) {{
                next = Identity(on)
                ids = ai.segops.SegmentIds(n)
                sums = local.inner(v, n)
                w = Gather(sums, ids)
            }}>
        }}>
}}
{FUNCTION} outer <how> (a, b) => (c) {{ c = local.inner <how: string = @how> (a, b) }}
{FUNCTION} inner <how: string = "sum"> (a, b) => (c) {{
    c = ai.segops.SegmentReduce <reduction: string = @how> (a, b)
}}
"""


@pytest.mark.parametrize("backend", [*BACKENDS, "reference"])
def test_subgraphs_and_functions(backend):
    model = parse(CONTROL_FLOW)
    before = model.SerializeToString()
    runner = segops.ReferenceEvaluator(model) if backend == "reference" else session(model, backend)
    feeds = {"n": i([1, 2]), "x": f([1, 2, 3])}
    assert runner.run(None, {**feeds, "wanted": np.array(True)})[0].tolist() == [1, 3]
    if backend != "reference":  # onnx's evaluator does not run a Loop without a condition.
        assert runner.run(None, {**feeds, "wanted": np.array(False)})[0].tolist() == [1, 10, 10]
    with pytest.raises(segops.InvalidInputError, match="sum to 4, expected 3"):
        runner.run(None, {**feeds, "n": i([2, 2]), "wanted": np.array(True)})
    assert model.SerializeToString() == before


@each_backend
def test_external_data_and_shared_options(backend, tmp_path):
    shared, feeds = options(), models.EXAMPLES["sparse_embedding_update"].make_feeds(np.random.default_rng(0))
    for seed in (1, 2):
        model = models.sparse_embedding_update(seed=seed)
        expected = session(model, backend).run(None, feeds)
        path = tmp_path / f"modèle {seed}" / "m.onnx"
        path.parent.mkdir()
        onnx.save(model, path, save_as_external_data=True, location="weights")
        segops.check_model(path)
        np.testing.assert_array_equal(
            segops.InferenceSession(path, shared, backend=backend).run(None, feeds), expected
        )

    # This one needs no rewriting, and must not look in the folder of the last.
    model, feeds = models.dlrm(), models.EXAMPLES["dlrm"].make_feeds(np.random.default_rng(0))
    expected = session(model, backend).run(None, feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    found = segops.InferenceSession(tmp_path / "m.onnx", shared, backend=backend).run(None, feeds)
    np.testing.assert_array_equal(found, expected)
    (tmp_path / "weights").unlink()
    with pytest.raises(segops.InvalidInputError, match="keeps weights in 'weights'"):
        session(tmp_path / "m.onnx", backend)


def test_options_may_hold_the_library_and_serve_any_backend():
    require("python")
    shared = options()
    shared.register_custom_ops_library(segops.get_library_path())
    sessions = [segops.InferenceSession(PACK, shared, backend=backend) for backend in ["cpu", "python"] * 2]
    other = segops.InferenceSession(models.segment_ids(), shared, backend="python")
    assert other.run(None, {"segments": i([2])})[0].tolist() == [0, 0]
    assert [s.run(None, FEEDS)[0].tolist() for s in sessions] == [PACKED] * 4


@each_backend
def test_types_that_only_onnxruntime_can_infer(backend):
    model = parse("""g (int64[N] n, float[T] x) => (float[?] y) {
        h = com.microsoft.Gelu(x)
        s = ai.segops.SegmentReduce(h, n)
        y = Neg(s)
    }""")
    model.graph.output[0].ClearField("type")
    assert session(model, backend).run(None, {"n": i([2]), "x": f([0, 20])})[0].tolist() == [-20]


@each_backend
def test_a_function_named_like_an_operator_loses_to_the_kernel(backend):
    model = parse("""g (int64[N] n) => (int64[?] y) { y = ai.segops.SegmentIds(n) }
        <domain: "ai.segops", opset_import: ["": 18]> SegmentIds (a) => (b) { b = Identity(a) }""")
    assert session(model, backend).run(None, {"n": i([2])})[0].tolist() == [0, 0]


@each_backend
def test_onnxruntimes_other_ways_to_run(backend):
    s = session(segops.tap(PACK, ["data"]), backend, threads=2)
    assert isinstance(s, ort.InferenceSession) and s.backend == backend
    assert [arg.name for arg in s.get_outputs()] == ["packed"]
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
    assert [value.numpy().tolist() for value in s.run_with_ort_values(None, values)] == [PACKED]
    assert s.run(["packed"], values)[0].tolist() == PACKED

    binding = s.io_binding()
    for name, array in FEEDS.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("packed")
    s.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == PACKED
    binding.bind_cpu_input("segments", i([5, 5]))
    with pytest.raises(segops.InvalidInputError, match="sum to 10"):
        s.run_with_iobinding(binding)

    done, answers = threading.Event(), []
    s.run_async(None, FEEDS, lambda results, _, error: (answers.append((results, error)), done.set()), None)
    assert done.wait(60)
    assert ([a.tolist() for a in answers[0][0]], answers[0][1]) == ([PACKED], "")


@each_backend
def test_the_output_limit(backend):
    assert session(PACK, backend, max_output_bytes=16).run(None, FEEDS)[0].tolist() == PACKED
    with pytest.raises(segops.InvalidInputError, match=r"16 bytes, expected at most 15 \(segops.max_output"):
        session(PACK, backend, max_output_bytes=15).run(None, FEEDS)
    with pytest.raises(segops.InvalidInputError, match="expected a number of bytes"):
        session(PACK, backend, max_output_bytes="1 GB")


@each_backend
def test_models_that_are_refused_at_load(backend):
    newer = parse("g (int64[N] n) => (int64[?] y) { y = ai.segops.SegmentIds(n) }")
    newer.opset_import[1].version = segops.DOMAIN_VERSION + 1
    calls = "g (float[N] x) => (float[N] y) { y = local.f(x) }"
    for model, message in [
        (newer, f"version {segops.DOMAIN_VERSION + 1}.*upgrade"),
        (parse("g (int64[N] n) => (int64[?] y) { y = ai.segops.SegmentIds <encodng = 1> (n) }"), "encodng"),
        (parse("g (float[N] x) => (uint8[N] y) { y = ai.segops.Fetch(x) }"), "declared as uint8"),
        (PACK.SerializeToString()[:-9], "not an ONNX model, or is truncated"),
        (b"", "not an ONNX model"),
        (PACK.SerializeToString().replace(b"packed", b"pack\xffd"), "not UTF-8"),
        (parse(f"{calls} {FUNCTION} f (a) => (b) {{ b = local.f(a) }}"), "local.f calls itself"),
        (parse(f"{calls} {FUNCTION} f (a) => (b) {{ c = ai.segops.Fetch(a) }}"), "cannot inline"),
    ]:
        with pytest.raises(segops.InvalidInputError, match=message):
            session(model, backend)


@each_backend
def test_files_that_are_not_whole_models(backend, tmp_path):
    path = tmp_path / "modèle à moitié.onnx"
    for content in (b"", b"PK\3\4 an archive", PACK.SerializeToString()[:-9]):
        path.write_bytes(content)
        with pytest.raises(segops.InvalidModelError, match=r"à moitié\.onnx' is not an ONNX model"):
            session(path, backend)
    with pytest.raises(FileNotFoundError, match="gone"):
        session(tmp_path / "gone", backend)


@each_backend
def test_a_second_load_does_not_pass_off_a_replaced_file(backend, tmp_path):
    onnx.save(models.split_by_ref(num=2), tmp_path / "m.onnx")
    s = session(tmp_path / "m.onnx", backend)
    onnx.save(models.split_by_ref(num=3), tmp_path / "m.onnx")
    assert len(s.run(None, {"X": np.zeros((6, 1), np.float32)})) == 2
    with pytest.raises(segops.InvalidModelError, match="changed or removed"):
        s.io_binding()


@pytest.mark.parametrize("backend", HOST_BACKENDS)
def test_new_providers_keep_the_session_working(backend):
    s = session(PACK, backend)
    with pytest.raises(segops.InvalidInputError, match="conflicts with providers"):
        s.set_providers(["CUDAExecutionProvider"])
    s.set_providers(["CPUExecutionProvider"])
    assert (s.backend, s.run(None, FEEDS)[0].tolist()) == (backend, PACKED)


def test_the_python_backend_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_extensions", None)
    cause = "is not installed" if sys.version_info < (3, 14) else "has no release for Python 3.14"
    with pytest.raises(segops.BackendUnavailableError, match=f"onnxruntime-extensions {cause}"):
        segops.InferenceSession(PACK, backend="python")


def test_backends_and_providers():
    assert segops.InferenceSession(PACK, providers=["CPUExecutionProvider"]).backend == "cpu"
    with pytest.raises(ValueError, match="expected auto, python, cpu or cuda"):
        segops.InferenceSession(PACK, backend="gpu")
    for backend, provider in [("cpu", "CUDAExecutionProvider"), ("cuda", "CPUExecutionProvider")]:
        with pytest.raises(ValueError, match="conflicts with providers"):
            segops.InferenceSession(PACK, providers=[provider], backend=backend)
    with pytest.raises(segops.InvalidInputError, match="instruction set 'mmx' cannot run"):
        session(PACK, instruction_set="mmx")


def test_importing_is_light_and_exit_is_clean():
    result = python(
        "import sys, onnx_segops as s\n"
        "assert not {'torch', 'onnxruntime_extensions'} & set(sys.modules)\n"
        f"kept = [s.InferenceSession(s.models.gcn(), backend=b) for b in {HOST_BACKENDS}]"
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_a_stale_or_missing_library_is_named():
    stale = "import onnx_segops as s; s.runtime.library.table_hash = str; s.get_library_path()"
    assert "is stale" in python(stale).stderr
    missing = python(
        "import onnx_segops as s; s.InferenceSession(s.models.fetch())", SEGOPS_LIBRARY="gone.so"
    )
    assert "backend 'cpu' is unavailable: the compiled library does not load" in missing.stderr


def test_the_python_backend_leaves_child_processes_their_fast_protobuf():
    session(PACK, "python")
    assert "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION" not in os.environ
