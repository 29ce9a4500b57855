"""The cuda backend's placement of nodes and tensors. Runs on a GPU, or on the emulated build."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import kernels, models
from onnx_segops.runtime.backends.cuda.providers import OUR_PROVIDER, add_our_provider, gpu_count
from tests.support.gpu import ROUTES, emulated, needs_our_provider, on_gpu, runs_standard_operators
from tests.support.graphs import parse
from tests.support.known_answers import f, i
from tests.support.runners import HAS_CUDA, options, python, session

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU, or the emulated build")

CHAIN = parse("""g (int64[N] n, float[T] x) => (float[?] y) {
    packed = ai.segops.PackSegments(n, x)
    rows = ai.segops.UnpackSegments(n, packed)
    y = ai.segops.SegmentReduce(rows, n)
}""")
FEEDS = {"n": i([1, 2]), "x": f([1, 2, 3])}


@needs_our_provider
def test_tensors_stay_on_the_device_between_our_nodes(tmp_path):
    settings = options()
    settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
    s = segops.InferenceSession(CHAIN, settings, [OUR_PROVIDER])
    assert s.backend == "cuda" and s.run(None, FEEDS)[0].tolist() == [1, 5]
    with open(s.end_profiling()) as file:
        nodes = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
    expected = [(op, OUR_PROVIDER) for op in ("PackSegments", "UnpackSegments", "SegmentReduce")]
    assert [(node["op_name"], node["provider"]) for node in nodes] == expected


def test_device_tensors_go_in_and_come_out():
    device = gpu_count() - 1
    s = segops.InferenceSession(CHAIN, options(), backend="cuda", device_id=device)
    values = {name: on_gpu(array, device) for name, array in FEEDS.items()}
    binding = s.io_binding()
    binding.bind_ortvalue_input("n", values["n"])
    binding.bind_input("x", "cuda", device, np.float32, [3], values["x"].data_ptr())
    binding.bind_output("y", "cuda", device)
    s.run_with_iobinding(binding)
    (y,) = (value._get_c_value() for value in binding.get_outputs())
    assert y.__dlpack_device__() == (2, device)  # DLPack's number for CUDA.
    assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 5]

    class Tensor:
        """As torch's and CuPy's tensors appear."""

        __dlpack__, __dlpack_device__ = y.__dlpack__, y.__dlpack_device__

    assert s.run(None, {"n": i([2]), "x": Tensor()})[0].tolist() == [6]


def test_unaligned_device_tensors_give_the_same_bits():
    data, lengths = np.random.default_rng(0).standard_normal((3000, 8), np.float32), i([40, 2900, 60])
    s, shifted = session(models.segment_reduce(), "cuda"), on_gpu(np.append(np.float32(0), data))
    binding = s.io_binding()
    binding.bind_input("data", "cuda", 0, np.float32, data.shape, shifted.data_ptr() + 4)
    binding.bind_cpu_input("segments", lengths)
    binding.bind_output("reduced")
    s.run_with_iobinding(binding)
    np.testing.assert_array_equal(
        binding.copy_outputs_to_cpu(), s.run(None, {"data": data, "segments": lengths})
    )


@pytest.mark.parametrize("shift", [1, 2])
def test_device_addresses_within_an_element(shift):
    data = f([[1, 2], [3, 4]])
    s = session(models.segment_reduce(), "cuda")
    buffer = on_gpu(np.frombuffer(bytes(shift) + data.tobytes(), np.uint8))
    binding = s.io_binding()
    binding.bind_input("data", "cuda", 0, np.float32, data.shape, buffer.data_ptr() + shift)
    binding.bind_cpu_input("segments", i([2]))
    binding.bind_output("reduced", "cuda", 0, np.float32, [1, 2], buffer.data_ptr() + shift)
    with pytest.raises(Exception, match="reduced is bound to a misaligned address, expected a multiple of 4"):
        s.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("reduced")
    s.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [[4, 6]]


def test_an_output_bound_onto_its_input():
    s, x = session(models.fetch(row_shape=[]), "cuda"), on_gpu(f([1, 2]))
    binding = s.io_binding()
    binding.bind_ortvalue_input("X", x)
    binding.bind_ortvalue_output("Y", x)
    s.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "body",
    [
        'y = ai.segops.ScatterReduce(k, k, n, "", n)',
        'm = Abs(n)  y = ai.segops.ScatterReduce(k, k, m, "", m)',
        'm = ai.segops.Fetch(n)  y = ai.segops.ScatterReduce(k, k, m, "", m)',
        'y = ai.segops.ScatterReduce(k, k, three, "", three)',
        """c = Equal(n, n)  y = If(c) <
            then_branch = t () => (int64[?] a) { a = ai.segops.ScatterReduce(k, k, n, "", n) },
            else_branch = e () => (int64[?] b) { b = Neg(k) }>""",
    ],
)
@runs_standard_operators
def test_one_value_as_a_host_input_and_a_device_input(body):
    model = parse(f"g (int64[T] k, int64 n) => (int64[?] y) <int64 three = {{3}}> {{ {body} }}")
    assert session(model, "cuda").run(["y"], {"k": i([1]), "n": i(3)})[0].tolist() == [3, 1, 3]


@needs_our_provider
def test_strings_stay_off_the_device():
    settings = options()
    add_our_provider(settings, 0)
    model = parse("g (string[N] x) => (string[N] y) { y = ai.segops.Fetch(x) }")
    s = ort.InferenceSession(model.SerializeToString(), settings, enable_fallback=0)
    with pytest.raises(Exception, match=r"Fetch node .* X has type .*, expected"):
        s.run(None, {"x": np.array(["a"], object)})


@pytest.mark.skipif(HAS_CUDA and gpu_count() < 2, reason="needs two GPUs")
@needs_our_provider
def test_a_feed_on_another_gpu():
    s = segops.InferenceSession(CHAIN, options(), [OUR_PROVIDER], device_id=1)
    assert s.run(None, {name: on_gpu(array, 0) for name, array in FEEDS.items()})[0].tolist() == [1, 5]


@emulated
def test_a_session_leaves_other_gpus_alone(monkeypatch):
    monkeypatch.setenv("SEGOPS_EMULATOR_BUSY_DEVICE", "0")
    s = segops.InferenceSession(CHAIN, options(), backend="cuda", device_id=1)
    with ThreadPoolExecutor(4) as fresh_threads:
        assert list(fresh_threads.map(lambda _: s.run(None, FEEDS)[0].tolist(), range(8))) == [[1, 5]] * 8


@runs_standard_operators
def test_stream_order_after_a_standard_operator():
    model = parse("""g (int64[N] n, float[T, W] x) => (float[?, ?] y) {
        r = Relu(x)
        y = ai.segops.SegmentReduce(r, n)
    }""")
    s = session(model, "cuda")
    x, lengths = np.random.default_rng(0).integers(-9, 9, (20_000, 64)).astype(np.float32), i([5000] * 4)
    for sign in (1, -1) * 3:
        expected = kernels.segment_reduce(np.maximum(sign * x, 0), lengths)
        np.testing.assert_array_equal(s.run(None, {"n": lengths, "x": sign * x})[0], expected)


def test_options_serve_the_gpu_and_then_the_cpu():
    shared = options()
    sessions = [segops.InferenceSession(CHAIN, shared, backend=b) for b in ("cuda", "cpu", "python", "cuda")]
    assert [s.get_providers()[0] == "CPUExecutionProvider" for s in sessions] == [False, True, True, False]
    assert [s.run(None, FEEDS)[0].tolist() for s in sessions] == [[1, 5]] * 4


def test_settings_that_are_refused():
    with pytest.raises(segops.InvalidInputError, match="device_id is 99"):
        segops.InferenceSession(CHAIN, backend="cuda", device_id=99)
    with pytest.raises(segops.InvalidInputError, match="device_id is 99"):
        segops.InferenceSession(CHAIN, providers=[(ROUTES[-1], {"device_id": 99})])
    with pytest.raises(segops.InvalidInputError, match="enable_cuda_graph is refused"):
        segops.InferenceSession(CHAIN, providers=[(ROUTES[0], {"enable_cuda_graph": True})])


@needs_our_provider
def test_the_provider_alone_brings_the_operators():
    result = python("""
import numpy as np, onnxruntime as ort, onnx_segops as segops
ort.register_execution_provider_library("any name", segops.get_library_path())
options = ort.SessionOptions()
options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_vendor == "onnx-segops"][:1], {})
s = ort.InferenceSession(segops.models.segment_ids().SerializeToString(), options)
print(s.get_providers()[0], s.run(None, {"segments": np.array([1, 2])})[0])
""")
    assert (result.returncode, result.stdout) == (0, f"{OUR_PROVIDER} [0 1 1]\n"), result.stderr


@needs_our_provider
def test_the_provider_comes_back_after_it_is_unregistered():
    result = python(f"""
import numpy as np, onnxruntime as ort, onnx_segops as segops
for _ in range(2):
    s = segops.InferenceSession(segops.models.segment_ids(), providers=["{OUR_PROVIDER}"])
    print(s.run(None, dict(segments=np.array([1, 2])))[0])
    del s
    ort.unregister_execution_provider_library("{OUR_PROVIDER}")
""")
    assert (result.returncode, result.stdout) == (0, "[0 1 1]\n" * 2), result.stderr


def test_without_a_visible_gpu():
    code = """
import onnx_segops as s
print(s.InferenceSession(s.models.fetch()).backend)
s.InferenceSession(s.models.fetch(), backend="cuda")
"""
    result = python(code, CUDA_VISIBLE_DEVICES="")
    assert result.stdout == "cpu\n" and "no NVIDIA GPU is visible" in result.stderr
