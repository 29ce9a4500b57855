"""Which provider a session gets, on cards and drivers that suit the kernels and on those that do not."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.runtime.backends.cuda import placement
from onnx_segops.runtime.backends.cuda.device_arrays import DeviceArray
from onnx_segops.runtime.backends.cuda.library import cuda_library
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, OUR_PROVIDER
from tests.support.gpu import (
    ROUTES,
    by_route,
    counting,
    emulated,
    needs_cuda_provider,
    needs_gpu,
    needs_our_provider,
    on_gpu,
    session_on,
)
from tests.support.known_answers import f, i
from tests.support.runners import options, python

pytestmark = needs_gpu

OPEN_TWICE = f"""
import numpy as np, onnxruntime as ort, warnings, onnx_segops as segops
warnings.simplefilter("always")
for providers in [None, ["{CUDA_PROVIDER}", "CPUExecutionProvider"]] * 2:
    s = segops.InferenceSession(segops.models.segment_ids(), providers=providers)
    print(s.backend, s.get_providers()[0], s.run(None, dict(segments=np.array([1, 2])))[0])
"""


@emulated
@needs_cuda_provider
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"SEGOPS_EMULATOR_DRIVER": "12080"}, "driver runs CUDA 12.8"),
        ({"SEGOPS_EMULATOR_UNKNOWN_DEVICE": "0"}, "no code for this device"),
    ],
)
def test_our_nodes_stay_on_the_cpu_with_one_warning(setting, cause):
    result = python(OPEN_TWICE + 'segops.InferenceSession(segops.models.fetch(), backend="cuda")', **setting)
    assert result.stdout == f"cpu CPUExecutionProvider [0 1 1]\ncpu {CUDA_PROVIDER} [0 1 1]\n" * 2, (
        result.stderr
    )
    (warning,) = (line for line in result.stderr.splitlines() if "RuntimeWarning" in line)
    assert "stay on the CPU" in warning and cause in warning
    assert "BackendUnavailableError" in (last := result.stderr.splitlines()[-1]) and cause in last


@emulated
@needs_cuda_provider
def test_nodes_that_stay_on_the_cpu_are_never_left_out_of_a_replay():
    code = f"""
import numpy as np, onnx_segops as segops
providers = [("{CUDA_PROVIDER}", dict(enable_cuda_graph=1))]
s = segops.InferenceSession(segops.models.segment_ids(), providers=providers)
print(*(s.run(None, dict(segments=np.array([n])))[0] for n in (1, 2, 3)))
"""
    result = python(code, SEGOPS_EMULATOR_DRIVER="12080")
    assert result.stdout == "[0] [0 0] [0 0 0]\n" and "enable_cuda_graph is ignored" in result.stderr, (
        result.stderr
    )


@emulated
@needs_cuda_provider
def test_a_bare_session_opens_with_an_old_driver():
    code = f"""
import numpy as np, onnxruntime as ort, onnx_segops as segops
options = ort.SessionOptions()
options.register_custom_ops_library(segops.get_library_path())
model = segops.models.segment_ids().SerializeToString()
s = ort.InferenceSession(model, options, ["{CUDA_PROVIDER}"], enable_fallback=0)
print(s.get_providers()[0], s.run(None, dict(segments=np.array([1, 2])))[0])
"""
    result = python(code, SEGOPS_EMULATOR_DRIVER="12080")
    assert result.stdout == f"{CUDA_PROVIDER} [0 1 1]\n", result.stderr


@needs_cuda_provider
def test_auto_takes_the_cuda_provider_without_torch_and_quietly():
    result = python(OPEN_TWICE + 'import sys; print("torch" in sys.modules)')
    assert result.stdout == f"cuda {CUDA_PROVIDER} [0 1 1]\n" * 4 + "False\n"
    assert "Warning" not in result.stderr


@emulated
def test_choosing_a_gpu_starts_no_other():
    code = """
import numpy as np, onnx_segops as segops
s = segops.InferenceSession(segops.models.segment_ids(), backend="cuda", device_id=1)
print(s.get_providers()[0], s.run(None, dict(segments=np.array([1, 2])))[0])
"""
    result = python(code, SEGOPS_EMULATOR_BUSY_DEVICE="0")
    assert result.stdout == f"{ROUTES[-1]} [0 1 1]\n", result.stderr


@needs_our_provider
@pytest.mark.parametrize("providers", [[OUR_PROVIDER, CUDA_PROVIDER], [CUDA_PROVIDER, OUR_PROVIDER]])
def test_both_providers_are_given(providers):
    placement._warn_once.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        s = segops.InferenceSession(models.segment_ids(), options(), providers)
    assert s.get_providers()[0] == ROUTES[-1] and s.run(None, {"segments": i([1, 1])})[0].tolist() == [0, 1]
    assert [f"{CUDA_PROVIDER} is not used" in str(w.message) for w in caught] == [True] * (
        CUDA_PROVIDER not in ROUTES
    )


@emulated
@by_route
def test_a_bindings_synchronize_waits(route):
    binding, buffer = (
        session_on(route, models.fetch()).io_binding(),
        DeviceArray.empty(0, [1, 1], np.dtype(np.float32)),
    )
    binding.bind_input("X", "cuda", 0, np.float32, [1, 1], buffer.address)
    binding.bind_output("Y", "cuda", 0)
    for synchronize in (binding.synchronize_inputs, binding.synchronize_outputs):
        buffer.upload(f([[1]]))
        with counting() as counts:
            synchronize()
        assert counts.waits == 1


@by_route
def test_bound_host_arrays_arrive_while_other_threads_run(route):
    s = session_on(route, models.segment_reduce(row_shape=[]))

    def bound_sum(k):
        binding = s.io_binding()
        binding.bind_output("reduced", "cuda", 0)
        binding.bind_cpu_input("data", f([k, 1]))
        binding.bind_cpu_input("segments", i([2]))
        s.run(None, {"data": f([0]), "segments": i([1])})
        s.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0].item()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(bound_sum, range(1000))) == list(range(1, 1001))


@needs_cuda_provider
@pytest.mark.parametrize("captures", [False, True])
def test_an_output_bound_on_the_host_follows_the_batch(captures):
    s = session_on(CUDA_PROVIDER, models.segment_reduce(row_shape=[]), captures)
    binding = s.io_binding()
    binding.bind_output("reduced")
    for count in (2, 3, 1):
        binding.bind_cpu_input("data", np.full(count, count, np.float32))
        binding.bind_cpu_input("segments", np.ones(count, np.int64))
        s.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [count] * count


@needs_our_provider
def test_a_misspelt_option_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="ignores 'enable_cudagraph'"):
        segops.InferenceSession(models.fetch(), providers=[(OUR_PROVIDER, {"enable_cudagraph": 1})])


@by_route
def test_a_dlpack_feed_is_read_after_the_work_that_fills_it(route):
    value = on_gpu(f([0, 0]))

    class Producer:
        """It orders its work before the consumer's stream, as the protocol says, and does not wait."""

        __dlpack_device__ = value._get_c_value().__dlpack_device__

        def __dlpack__(self, stream=None):
            if stream == 1:
                source = f([3, 4])
                assert cuda_library().SegopsCopy(value.data_ptr(), 0, source.ctypes.data, -1, 8) == 0
            return value._get_c_value().__dlpack__()

    s = session_on(route, models.segment_reduce(row_shape=[]))
    assert s.run(None, {"data": Producer(), "segments": i([2])})[0].tolist() == [7]


@emulated
@needs_cuda_provider
@pytest.mark.parametrize(
    ("fault", "test"),
    [
        ("missing_wait", "test_checks.py::test_a_bare_session_reports_by_default"),
        ("wrong_stream", "test_graphs.py::test_threads_share_a_session"),
    ],
)
def test_a_planted_fault_in_the_stream_order_fails_a_test(fault, test):
    """Each of these passes without the fault."""
    arguments = ["-q", "-p", "no:cacheprovider", f"{Path(__file__).parent}/{test}[{CUDA_PROVIDER}]"]
    result = python(f"import pytest; pytest.main({arguments})", SEGOPS_EMULATOR_PLANT=fault)
    assert "1 failed" in result.stdout, result.stdout + result.stderr
