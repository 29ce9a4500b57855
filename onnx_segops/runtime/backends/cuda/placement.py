"""Chooses between the two providers for a GPU, and the CPU where neither can run."""

import functools
import warnings

import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.runtime.backends.cpu import CpuBackend
from onnx_segops.runtime.backends.cuda import providers as cuda
from onnx_segops.runtime.backends.cuda.backend import CudaBackend, CudaGraphBackend
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, GPU_PROVIDERS, OUR_PROVIDER
from onnx_segops.runtime.backends.interface import CPU_PROVIDER, Backend, NamedProviders
from onnx_segops.schemas.signature import DOMAIN


class _CpuBesideCudaProvider(CpuBackend):
    """onnxruntime's provider runs the standard operators, on a GPU that our kernels cannot use."""

    def register(self, options: ort.SessionOptions) -> None:
        cuda.keep_off_cuda_provider(options)
        super().register(options)


def _check_device(device: int) -> None:
    if not 0 <= device < (count := cuda.gpu_count()):
        raise InvalidInputError(f"device_id is {device}, expected 0 to {count - 1} (the GPUs here)")


def _asks_for_graphs(named: NamedProviders) -> bool:
    settings = (named.get(name, {}).get("enable_cuda_graph", 0) for name in GPU_PROVIDERS)
    return any(str(setting).lower() not in ("0", "false") for setting in settings)


def place_where_possible(named: NamedProviders, device: int) -> Backend:
    """For ``auto``, with no providers, or with onnxruntime's CUDA provider as the first for a GPU."""
    if device and cuda.why_no_gpu(device) is None:
        _check_device(device)
    cause = cuda.why_driver_is_too_old() if CUDA_PROVIDER in ort.get_available_providers() else None
    if cause is None and cuda.builtin_provider_works(device):
        if (cause := cuda.why_kernels_cannot_run(device)) is None:
            return place_on_gpu(named, device)
    elif OUR_PROVIDER in named and cuda.why_no_gpu(device) is None:
        return place_on_gpu(named, device)
    if cause is not None:
        _warn_once(f"the {DOMAIN} operators stay on the CPU: {cause}")
    others = {name: options for name, options in named.items() if name != OUR_PROVIDER}
    if _asks_for_graphs(named):  # A replay would leave out the nodes on the CPU.
        _warn_once(f"enable_cuda_graph is ignored, since the {DOMAIN} operators run on the CPU")
        others.get(CUDA_PROVIDER, {}).pop("enable_cuda_graph", None)
    backend = _CpuBesideCudaProvider if cause is not None and CUDA_PROVIDER in named else CpuBackend
    return backend(others)


def place_on_gpu(named: NamedProviders, device: int) -> Backend:
    if named and not named.keys() & set(GPU_PROVIDERS):
        raise InvalidInputError(f"device_id conflicts with providers={list(named)}: it chooses a GPU")
    _check_device(device)
    for option in named.get(OUR_PROVIDER, {}).keys() - {"device_id", "enable_cuda_graph"}:
        _warn_once(f"{OUR_PROVIDER} ignores {option!r}: its options are device_id and enable_cuda_graph")
    captures = _asks_for_graphs(named)
    backend = CudaGraphBackend if captures else CudaBackend
    # The two cannot share a session. Given both, onnxruntime's runs our kernels and the standard ones.
    if (not named or CUDA_PROVIDER in named) and cuda.builtin_provider_works(device):
        others = {name: options for name, options in named.items() if name != OUR_PROVIDER}
        options = named.get(CUDA_PROVIDER, {}) | cuda.device_option(device)
        if captures:
            options["enable_cuda_graph"] = 1
        providers = (others or {CUDA_PROVIDER: {}, CPU_PROVIDER: {}}) | {CUDA_PROVIDER: options}
        return backend(providers, device)
    if named and OUR_PROVIDER not in named:
        raise BackendUnavailableError(
            f"backend 'cuda' is unavailable: {CUDA_PROVIDER} does not start here. Install onnxruntime-gpu "
            f"with its CUDA libraries, or leave out providers= to use {OUR_PROVIDER}"
        )
    for name in named.keys() - {OUR_PROVIDER, CPU_PROVIDER}:
        why = (
            "does not start here" if name == CUDA_PROVIDER else f"cannot share a session with {OUR_PROVIDER}"
        )
        _warn_once(f"{name} is not used, and standard operators run on the CPU: it {why}")
    return backend({}, device)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
