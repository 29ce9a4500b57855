"""Chooses a backend and the execution providers that go with it."""

from collections.abc import Sequence
from typing import Any

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.runtime.backends.cpu import CpuBackend
from onnx_segops.runtime.backends.cuda.placement import place_on_gpu, place_where_possible
from onnx_segops.runtime.backends.cuda.providers import GPU_PROVIDERS, OUR_PROVIDER, why_no_gpu
from onnx_segops.runtime.backends.interface import Backend, NamedProviders, Providers
from onnx_segops.runtime.backends.python.backend import PythonBackend, why_no_extensions
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas.signature import one_of

BACKENDS = ("python", "cpu", "cuda")


def why_unavailable(backend: str, device: int = 0) -> str | None:
    """The cause and the fix, or None if the backend can run."""
    if backend == "python":
        return why_no_extensions()
    try:
        load_library()
    except BackendUnavailableError as error:
        return str(error)
    return why_no_gpu(device) if backend == "cuda" else None


def choose(
    backend: str,
    providers: Providers | None,
    provider_options: Sequence[dict[Any, Any]] | None,
    device_id: int | None,
) -> Backend:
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
            return place_where_possible(named, device)
        else:
            backend = "cpu"
    elif named and (backend == "cuda") != bool(on_gpu):
        raise InvalidInputError(
            f"backend {backend!r} conflicts with providers={list(named)}: give only one of the two"
        )
    if (cause := why_unavailable(backend, device)) is not None:
        raise BackendUnavailableError(f"backend {backend!r} is unavailable: {cause}")
    if backend == "cuda":
        return place_on_gpu(named, device)
    if device_id is not None:
        raise InvalidInputError(f"device_id conflicts with backend {backend!r}: it chooses a GPU")
    return PythonBackend(named) if backend == "python" else CpuBackend(named)


def _by_name(providers: Providers, provider_options: Sequence[dict[Any, Any]] | None) -> NamedProviders:
    if provider_options and len(provider_options) != len(providers):
        raise InvalidInputError("providers and provider_options differ in length")
    named: NamedProviders = {}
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
