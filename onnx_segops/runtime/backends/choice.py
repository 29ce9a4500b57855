"""Chooses a backend and the execution providers that go with it."""

import functools
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.runtime.backends.cuda import providers as cuda
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, GPU_PROVIDERS, OUR_PROVIDER
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas.signature import DOMAIN, one_of

BACKENDS = ("python", "cpu", "cuda")
CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]]


def why_unavailable(backend: str, device: int = 0) -> str | None:
    """The cause and the fix, or None if the backend can run."""
    if backend == "python":
        if importlib.util.find_spec("onnxruntime_extensions") is not None:
            return None
        if sys.version_info >= (3, 14):
            return "onnxruntime-extensions has no release for Python 3.14: use an older one, or backend cpu"
        return "onnxruntime-extensions is not installed: run `pip install 'onnxruntime-extensions<0.16'`"
    try:
        load_library()
    except BackendUnavailableError as error:
        return str(error)
    return cuda.why_no_gpu(device) if backend == "cuda" else None


@dataclass(frozen=True)
class Placement:
    """A backend, and the providers with their options.

    The cuda backend has a ``device``, and runs on our provider if there are no ``providers``.
    """

    backend: str
    providers: dict[str, dict[Any, Any]]
    device: int | None = None
    captures: bool = False
    avoids_cuda_provider: bool = False

    @property
    def is_on_cuda_provider(self) -> bool:
        return self.device is not None and bool(self.providers)

    def apply(self, options: ort.SessionOptions) -> Providers | None:
        """Readies the options, and returns the ``providers`` argument, which would override theirs."""
        if self.captures and options.execution_mode == ort.ExecutionMode.ORT_PARALLEL:
            raise InvalidInputError("enable_cuda_graph needs the sequential execution mode")
        if self.is_on_cuda_provider:
            cuda.require_cuda_provider(options)
        elif self.device is not None:
            cuda.add_our_provider(options, self.device, self.captures)
            return None
        elif self.avoids_cuda_provider:
            cuda.keep_off_cuda_provider(options)
        if self.providers or (options.has_providers() and not cuda.holds_our_provider(options)):
            return list(self.providers.items()) or None
        return [CPU_PROVIDER]

    def confirm(self, active: Sequence[str]) -> None:
        """onnxruntime falls back to the CPU without raising."""
        if self.backend == "cuda" and not set(GPU_PROVIDERS).intersection(active):
            raise BackendUnavailableError(
                "backend 'cuda' is unavailable: onnxruntime could not start its provider"
            )


def place(
    backend: str,
    providers: Providers | None,
    provider_options: Sequence[dict[Any, Any]] | None,
    device_id: int | None,
) -> Placement:
    """Resolves ``auto``. A backend asked for by name is the one returned, or an error."""
    if backend not in ("auto", *BACKENDS):
        raise InvalidInputError(f"backend is {backend!r}, expected {one_of(['auto', *BACKENDS])}")
    named = _by_name(providers or (), provider_options)
    on_gpu = [name for name in named if name in GPU_PROVIDERS]
    device = _device_of([named[name] for name in on_gpu], device_id)
    if backend == "auto":
        if on_gpu[:1] == [OUR_PROVIDER] or device_id is not None:
            backend = "cuda"
        elif (on_gpu or not named) and why_unavailable("cpu") is None:
            return _place_where_possible(named, device)
        else:
            backend = "cpu"
    elif named and (backend == "cuda") != bool(on_gpu):
        raise InvalidInputError(
            f"backend {backend!r} conflicts with providers={list(named)}: give only one of the two"
        )
    if (cause := why_unavailable(backend, device)) is not None:
        raise BackendUnavailableError(f"backend {backend!r} is unavailable: {cause}")
    if backend == "cuda":
        return _place_on_gpu(named, device)
    if device_id is not None:
        raise InvalidInputError(f"device_id conflicts with backend {backend!r}: it chooses a GPU")
    return Placement(backend, named)


def _by_name(
    providers: Providers, provider_options: Sequence[dict[Any, Any]] | None
) -> dict[str, dict[Any, Any]]:
    if provider_options and len(provider_options) != len(providers):
        raise InvalidInputError("providers and provider_options differ in length")
    named: dict[str, dict[Any, Any]] = {}
    for provider, given in zip(providers, provider_options or [{}] * len(providers), strict=True):
        name, options = (provider, given) if isinstance(provider, str) else provider
        named.setdefault(name, dict(options))
    return named


def _device_of(gpu_options: Sequence[dict[Any, Any]], device_id: int | None) -> int:
    stated = [int(options["device_id"]) for options in gpu_options if "device_id" in options]
    device = next(iter(stated), 0) if device_id is None else device_id
    if others := set(stated) - {device}:
        raise InvalidInputError(f"device_id {device} conflicts with the provider's, {others.pop()}")
    return device


def _check_device(device: int) -> None:
    if not 0 <= device < cuda.gpu_count():
        raise InvalidInputError(
            f"device_id is {device}, expected 0 to {cuda.gpu_count() - 1} (the GPUs here)"
        )


def _asks_for_graphs(named: dict[str, dict[Any, Any]]) -> bool:
    return any(
        str(named.get(name, {}).get("enable_cuda_graph", 0)).lower() not in ("0", "false")
        for name in GPU_PROVIDERS
    )


def _place_where_possible(named: dict[str, dict[Any, Any]], device: int) -> Placement:
    """For ``auto``, with no providers, or with onnxruntime's CUDA provider as the first for a GPU."""
    if device and cuda.why_no_gpu(device) is None:
        _check_device(device)
    cause = cuda.why_driver_is_too_old() if CUDA_PROVIDER in ort.get_available_providers() else None
    if cause is None and cuda.builtin_provider_works(device):
        if (cause := cuda.why_kernels_cannot_run(device)) is None:
            return _place_on_gpu(named, device)
    elif OUR_PROVIDER in named and cuda.why_no_gpu(device) is None:
        return _place_on_gpu(named, device)
    if cause is not None:
        _warn_once(f"the {DOMAIN} operators stay on the CPU: {cause}")
    others = {name: options for name, options in named.items() if name != OUR_PROVIDER}
    if _asks_for_graphs(named):  # A replay would leave out the nodes on the CPU.
        _warn_once(f"enable_cuda_graph is ignored, since the {DOMAIN} operators run on the CPU")
        others.get(CUDA_PROVIDER, {}).pop("enable_cuda_graph", None)
    return Placement("cpu", others, avoids_cuda_provider=cause is not None and CUDA_PROVIDER in named)


def _place_on_gpu(named: dict[str, dict[Any, Any]], device: int) -> Placement:
    if named and not named.keys() & set(GPU_PROVIDERS):
        raise InvalidInputError(f"device_id conflicts with providers={list(named)}: it chooses a GPU")
    _check_device(device)
    for option in named.get(OUR_PROVIDER, {}).keys() - {"device_id", "enable_cuda_graph"}:
        _warn_once(f"{OUR_PROVIDER} ignores {option!r}: its options are device_id and enable_cuda_graph")
    captures = _asks_for_graphs(named)
    # The two cannot share a session. Given both, onnxruntime's runs our kernels and the standard ones.
    if (not named or CUDA_PROVIDER in named) and cuda.builtin_provider_works(device):
        others = {name: options for name, options in named.items() if name != OUR_PROVIDER}
        options = (
            named.get(CUDA_PROVIDER, {})
            | cuda.device_option(device)
            | ({"enable_cuda_graph": 1} if captures else {})
        )
        providers = (others or {CUDA_PROVIDER: {}, CPU_PROVIDER: {}}) | {CUDA_PROVIDER: options}
        return Placement("cuda", providers, device, captures)
    if named and OUR_PROVIDER not in named:
        raise BackendUnavailableError(
            f"backend 'cuda' is unavailable: {CUDA_PROVIDER} does not start here. Install onnxruntime-gpu "
            f"with its CUDA libraries, or leave out providers= to use {OUR_PROVIDER}"
        )
    for name in named.keys() - {OUR_PROVIDER, CPU_PROVIDER}:
        why = (
            "it does not start here"
            if name == CUDA_PROVIDER
            else f"it cannot share a session with {OUR_PROVIDER}"
        )
        _warn_once(f"{name} is not used, and standard operators run on the CPU: {why}")
    return Placement("cuda", {}, device, captures)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
