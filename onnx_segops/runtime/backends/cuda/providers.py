"""The two routes to the GPU kernels: onnxruntime-gpu's CUDA provider, and our own."""

import contextlib
import functools
import io
import re
import threading
import warnings

import onnx
import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.graph.authoring import make_model
from onnx_segops.runtime.backends.cuda.library import cuda_library
from onnx_segops.runtime.library import load_library
from onnx_segops.runtime.options import DEVICE_ENTRY, config_entry

CUDA_PROVIDER = "CUDAExecutionProvider"
OUR_PROVIDER = "SegopsCudaExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, OUR_PROVIDER)

_REGISTERED_ENTRY = "segops.registered"  # Where it is set, RegisterCustomOps does nothing.
_AVOID_ENTRY = "segops.avoid_cuda_provider"  # Then it registers no kernels for CUDAExecutionProvider.
_GRAPH_ENTRY = f"ep.{OUR_PROVIDER.lower()}.enable_cuda_graph"
_registration = threading.Lock()
_NO_DRIVER_ERRORS = (34, 35)
_NO_DEVICE_ERROR = 100
_FIRST_DRIVERS = {12: 525, 13: 580}


def why_no_gpu(device: int = 0) -> str | None:
    """The cause and the fix, or None if the kernels can run by either route."""
    if (cause := why_kernels_cannot_run(device)) is not None:
        return cause
    if not 0 <= device < gpu_count():  # That is bad input, which the caller refuses.
        return None
    return None if _why_not_ours() is None or builtin_provider_works(device) else _why_not_ours()


def why_kernels_cannot_run(device: int) -> str | None:
    """It starts that GPU, if there is one of the number, and no other."""
    if load_library().cuda == "none":
        return (
            "the library was built without CUDA: reinstall with nvcc 12.8 or later on PATH, by "
            "`pip install . -C cmake.define.SEGOPS_CUDA=on`"
        )
    if (cause := why_driver_is_too_old()) is not None:
        return cause
    if -(count := gpu_count()) in _NO_DRIVER_ERRORS:
        return "there is no NVIDIA driver"
    if -count in (0, _NO_DEVICE_ERROR):
        return "no NVIDIA GPU is visible: check CUDA_VISIBLE_DEVICES, and that a container has been given one"
    if count < 0:
        return f"CUDA did not start (error {-count}): check nvidia-smi"
    if 0 <= device < count and cuda_library().SegopsProbeGpu(device):
        return (
            f"the kernels do not start on {cuda_library().SegopsLastError().decode()}. If they were built "
            "for other cards, reinstall by `pip install . -C cmake.define.SEGOPS_CUDA_ARCHITECTURES=native`"
        )
    return None


def why_driver_is_too_old() -> str | None:
    if load_library().cuda == "none":
        return None
    driver, needed = cuda_library().SegopsDriverVersion(), cuda_library().SegopsRuntimeVersion() // 1000
    if not 0 < driver < 1000 * needed:
        return None
    release = f"release {_FIRST_DRIVERS[needed]} or later" if needed in _FIRST_DRIVERS else "a newer one"
    rebuild = ", or reinstall with nvcc 12.8 or 12.9" if driver // 1000 == 12 else ""
    return (
        f"the NVIDIA driver runs CUDA {driver // 1000}.{driver % 1000 // 10}, and the library was built with "
        f"CUDA {needed}: install {release}{rebuild}"
    )


def _why_not_ours() -> str | None:
    if tuple(map(int, re.findall(r"\d+", ort.__version__)[:2])) >= (1, 30):
        return None
    return f"onnxruntime {ort.__version__} is too old for {OUR_PROVIDER}: upgrade to 1.30 or later"


@functools.cache
def gpu_count() -> int:
    """Negative if CUDA fails, with its error code. This starts the driver."""
    return int(cuda_library().SegopsCountGpus())


def device_option(device: int) -> dict[str, int]:
    """The default is left unsaid, since onnxruntime logs a needless warning whenever the option is given."""
    return {"device_id": device} if device else {}


@functools.cache
def builtin_provider_works(device: int = 0) -> bool:
    """Whether onnxruntime's CUDA provider, which is listed even where it fails, starts on a GPU of ours."""
    if CUDA_PROVIDER not in ort.get_available_providers() or load_library().cuda == "none":
        return False
    if not cuda_library().SegopsCanJoinCudaProvider() or not 0 <= device < gpu_count():
        return False
    # Otherwise the provider finds the CUDA libraries that pip installed only if torch was imported first.
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()
    graph = onnx.parser.parse_graph("probe (float[1] x) => (float[1] y) { y = Relu(x) }")
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        with warnings.catch_warnings(action="ignore"):
            model = make_model(graph).SerializeToString()
            probe = ort.InferenceSession(
                model, options, [CUDA_PROVIDER], [device_option(device)], enable_fallback=0
            )
    except Exception:  # Whatever it lacks, our own provider does not need.
        return False
    return CUDA_PROVIDER in probe.get_providers()


def _our_device(device_id: int) -> "ort.OrtEpDevice":
    """Not to be kept: it belongs to onnxruntime, which frees it if the program unregisters the library."""
    if (cause := _why_not_ours()) is not None:
        raise BackendUnavailableError(f"backend 'cuda' is unavailable: {cause}")
    with _registration:
        if not any(device.ep_name == OUR_PROVIDER for device in ort.get_ep_devices()):
            ort.register_execution_provider_library(OUR_PROVIDER, load_library().path)
    for device in ort.get_ep_devices():
        if device.ep_name == OUR_PROVIDER and int(device.ep_metadata["device_id"]) == device_id:
            return device
    raise BackendUnavailableError(
        f"backend 'cuda' is unavailable: onnxruntime has no room to list GPU {device_id}: "
        "choose it by CUDA_VISIBLE_DEVICES"
    )


def keep_off_cuda_provider(options: ort.SessionOptions) -> None:
    if config_entry(options, _AVOID_ENTRY) is None:
        options.add_session_config_entry(_AVOID_ENTRY, "1")


def require_cuda_provider(options: ort.SessionOptions) -> None:
    if config_entry(options, _AVOID_ENTRY) == "1":
        raise InvalidInputError("these sess_options keep the operators on the CPU: use new ones for a GPU")


def add_our_provider(options: ort.SessionOptions, device_id: int, captures: bool = False) -> None:
    """A provider cannot be taken out of the options again, so they remember which device they have."""
    if (config_entry(options, _GRAPH_ENTRY) or "0") != str(int(captures)):
        options.add_session_config_entry(_GRAPH_ENTRY, str(int(captures)))
    held = config_entry(options, DEVICE_ENTRY)
    if held is None:
        options.add_provider_for_devices([_our_device(device_id)], {})
        options.add_session_config_entry(DEVICE_ENTRY, str(device_id))
        if config_entry(options, _REGISTERED_ENTRY) is None:  # The provider has brought the operators.
            options.add_session_config_entry(_REGISTERED_ENTRY, "1")
    elif held != str(device_id):
        raise InvalidInputError(
            f"these sess_options are bound to GPU {held}: use new ones for GPU {device_id}"
        )
