"""Chooses a backend and the execution providers that go with it."""

import importlib.util
import sys
from collections.abc import Sequence
from typing import Any

from onnx_segops.errors import BackendUnavailableError, InvalidInputError
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas.signature import one_of

BACKENDS = ("python", "cpu", "cuda")
CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]]


def why_unavailable(backend: str) -> str | None:
    """The cause and the fix, or None if the backend can run."""
    if backend == "python":
        if importlib.util.find_spec("onnxruntime_extensions") is not None:
            return None
        if sys.version_info >= (3, 14):
            return (
                "onnxruntime-extensions has no release for Python 3.14: use an older Python, or backend cpu"
            )
        return "onnxruntime-extensions is not installed: run `pip install 'onnxruntime-extensions<0.16'`"
    try:
        load_library()
    except BackendUnavailableError as error:
        return str(error)
    return "this release has no CUDA kernels: use backend cpu" if backend == "cuda" else None


def choose_backend(backend: str, providers: Providers | None) -> str:
    """Resolves ``auto``. A backend asked for by name is the one returned, or an error."""
    if backend not in ("auto", *BACKENDS):
        raise InvalidInputError(f"backend is {backend!r}, expected {one_of(['auto', *BACKENDS])}")
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
    if backend == "auto":
        backend = "cpu"
    elif names and (backend == "cuda") != (CUDA_PROVIDER in names):
        raise InvalidInputError(
            f"backend {backend!r} conflicts with providers={names}: give only one of the two"
        )
    if (cause := why_unavailable(backend)) is not None:
        raise BackendUnavailableError(f"backend {backend!r} is unavailable: {cause}")
    return backend
