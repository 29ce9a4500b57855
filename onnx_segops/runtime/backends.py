"""Chooses a backend and the execution providers that go with it."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.runtime import cuda
from onnx_segops.runtime.cuda import CUDA_PROVIDER, GPU_PROVIDERS, OUR_PROVIDER
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas.signature import one_of

BACKENDS = ("python", "cpu", "cuda")
CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]]


def why_unavailable(backend: str) -> str | None:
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
    return cuda.why_no_gpu() if backend == "cuda" else None


@dataclass(frozen=True)
class Placement:
    """A backend, and the providers with their options. ``own_device`` is set if our provider runs it."""

    backend: str
    providers: dict[str, dict[Any, Any]]
    own_device: int | None = None

    def apply(self, options: ort.SessionOptions) -> Providers | None:
        """Readies the options, and returns the ``providers`` argument, which would override theirs."""
        if self.own_device is not None:
            cuda.add_our_provider(options, self.own_device)
            return None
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
    gpu_provider = next((name for name in named if name in GPU_PROVIDERS), None)
    if backend == "auto":
        may_use_gpu = (gpu_provider or not named) and why_unavailable("cpu") is None
        asks_for_gpu = gpu_provider == OUR_PROVIDER or device_id is not None
        backend = "cuda" if asks_for_gpu or (may_use_gpu and cuda.builtin_provider_works()) else "cpu"
    elif named and (backend == "cuda") != (gpu_provider is not None):
        raise InvalidInputError(
            f"backend {backend!r} conflicts with providers={list(named)}: give only one of the two"
        )
    if (cause := why_unavailable(backend)) is not None:
        raise BackendUnavailableError(f"backend {backend!r} is unavailable: {cause}")
    if backend == "cuda":
        return _place_on_gpu(named, gpu_provider, device_id)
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


def _place_on_gpu(named: dict[str, dict[Any, Any]], provider: str | None, device_id: int | None) -> Placement:
    if named and provider is None:
        raise InvalidInputError(f"device_id conflicts with providers={list(named)}: it chooses a GPU")
    provider = provider or (CUDA_PROVIDER if cuda.builtin_provider_works() else OUR_PROVIDER)
    options = named.get(provider, {})
    device = int(options.get("device_id", device_id or 0))
    if device_id not in (None, device):
        raise InvalidInputError(f"device_id {device_id} conflicts with the provider's, {device}")
    if not 0 <= device < cuda.gpu_count():
        raise InvalidInputError(
            f"device_id is {device}, expected one below {cuda.gpu_count()} (the GPUs here)"
        )
    if str(options.get("enable_cuda_graph", 0)).lower() not in ("0", "false"):
        raise InvalidInputError(
            "enable_cuda_graph is refused: the operators read their checks and sizes back to the host"
        )
    if provider == OUR_PROVIDER:
        return Placement("cuda", {}, device)
    if not cuda.builtin_provider_works():
        raise BackendUnavailableError(
            f"backend 'cuda' is unavailable: {CUDA_PROVIDER} does not start here. Install onnxruntime-gpu "
            f"with its CUDA libraries, or leave out providers= to use {OUR_PROVIDER}"
        )
    return Placement(
        "cuda", (named or {provider: {}, CPU_PROVIDER: {}}) | {provider: options | {"device_id": device}}
    )
