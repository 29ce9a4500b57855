"""The two routes to the GPU kernels: onnxruntime-gpu's CUDA provider, and our own."""

import ctypes
import functools
import re
import threading
import warnings

import onnx
import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.runtime.library import load_library
from onnx_segops.runtime.options import config_entry
from onnx_segops.schemas.authoring import make_model

CUDA_PROVIDER = "CUDAExecutionProvider"
OUR_PROVIDER = "SegopsCudaExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, OUR_PROVIDER)

_DEVICE_ENTRY = "segops.cuda_device"
_REGISTERED_ENTRY = "segops.registered"  # Where it is set, RegisterCustomOps does nothing.
_registration = threading.Lock()
_NO_DRIVER = "there is no NVIDIA driver, or it is too old for CUDA 13: install release 580 or later"
_CUDA_ERRORS = {
    34: _NO_DRIVER,
    35: _NO_DRIVER,
    100: "no NVIDIA GPU is visible: check CUDA_VISIBLE_DEVICES, and that a container has been given one",
}


def why_no_gpu() -> str | None:
    """The cause and the fix, or None if the kernels can run by either route."""
    if load_library().cuda == "none":
        return (
            "the library was built without CUDA: reinstall with nvcc 13 on PATH, by "
            "`pip install . -C cmake.define.SEGOPS_CUDA=on`"
        )
    if (count := gpu_count()) <= 0:
        return _CUDA_ERRORS.get(-count or 100, f"CUDA did not start (error {-count}): check nvidia-smi")
    return None if _why_not_ours() is None or builtin_provider_works() else _why_not_ours()


def _why_not_ours() -> str | None:
    if tuple(map(int, re.findall(r"\d+", ort.__version__)[:2])) >= (1, 30):
        return None
    return f"onnxruntime {ort.__version__} is too old for {OUR_PROVIDER}: upgrade to 1.30 or later"


@functools.cache
def gpu_count() -> int:
    """Negative if CUDA fails, with its error code. This starts the driver."""
    return int(ctypes.CDLL(load_library().path).SegopsCountGpus())


@functools.cache
def builtin_provider_works() -> bool:
    """Whether our kernels can run under onnxruntime's CUDA provider, which is listed even where it fails."""
    if CUDA_PROVIDER not in ort.get_available_providers() or load_library().cuda != "compiled":
        return False
    if gpu_count() <= 0:
        return False
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        with warnings.catch_warnings(action="ignore"):
            model = make_model(graph).SerializeToString()
            probe = ort.InferenceSession(model, options, [CUDA_PROVIDER], enable_fallback=0)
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


def holds_our_provider(options: ort.SessionOptions) -> bool:
    return config_entry(options, _DEVICE_ENTRY) is not None


def add_our_provider(options: ort.SessionOptions, device_id: int) -> None:
    """A provider cannot be taken out of the options again, so they remember which device they have."""
    held = config_entry(options, _DEVICE_ENTRY)
    if held is None:
        options.add_provider_for_devices([_our_device(device_id)], {})
        options.add_session_config_entry(_DEVICE_ENTRY, str(device_id))
        if config_entry(options, _REGISTERED_ENTRY) is None:  # The provider has brought the operators.
            options.add_session_config_entry(_REGISTERED_ENTRY, "1")
    elif held != str(device_id):
        raise InvalidInputError(
            f"these sess_options are bound to GPU {held}: use new ones for GPU {device_id}"
        )
