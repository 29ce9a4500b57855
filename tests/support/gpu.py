"""Helpers for the cuda backend's tests, on a GPU or on the emulator, by either route."""

import contextlib
import ctypes
import os
import re

import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops.runtime.backends.cuda.device_arrays import DeviceArray
from onnx_segops.runtime.backends.cuda.library import cuda_library, wait_for_default_stream
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, OUR_PROVIDER, builtin_provider_works
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas.types import ELEMENT_TYPES
from tests.support.runners import HAS_CUDA, options

IS_EMULATED = load_library().cuda == "emulated"
HAS_STAND_INS = "SEGOPS_EMULATOR_STAND_INS" in os.environ
RUNTIME_VERSION = tuple(map(int, re.findall(r"\d+", ort.__version__)[:2]))
ROUTES = [OUR_PROVIDER] * (HAS_CUDA and RUNTIME_VERSION >= (1, 30))
ROUTES += [CUDA_PROVIDER] * (HAS_CUDA and builtin_provider_works())

needs_gpu = pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU, or the emulated build")
emulated = pytest.mark.skipif(not IS_EMULATED, reason="needs the emulated build")
needs_our_provider = pytest.mark.skipif(OUR_PROVIDER not in ROUTES, reason="needs onnxruntime 1.30")
needs_cuda_provider = pytest.mark.skipif(CUDA_PROVIDER not in ROUTES, reason=f"needs {CUDA_PROVIDER}")
runs_standard_operators = pytest.mark.skipif(HAS_STAND_INS, reason="the stand-ins run only our kernels")
by_route = pytest.mark.parametrize("route", ROUTES)


def on_gpu(array, device=0):
    return ort.OrtValue.ortvalue_from_numpy(
        array, "gpu" if RUNTIME_VERSION >= (1, 30) else "cuda", device, 0x10DE
    )


def session_on(route, model, captures=False, **entries):
    provider_options = {"enable_cuda_graph": True} if captures else {}
    return segops.InferenceSession(model, options(**entries), [(route, provider_options)])


def bare_session(route, model, captures=False, **entries):
    """onnxruntime's own session with the library."""
    settings = options(**entries)
    if route == OUR_PROVIDER:
        segops.runtime.backends.cuda.providers.add_our_provider(settings, 0, captures)
    settings.register_custom_ops_library(segops.get_library_path())
    providers = None if route == OUR_PROVIDER else [(route, {"enable_cuda_graph": int(captures)})]
    return ort.InferenceSession(model.SerializeToString(), settings, providers, enable_fallback=0)


class Resident:
    """A binding whose inputs and outputs stay on the GPU."""

    def __init__(self, session, feeds):
        self.session, self.binding, self.buffers = session, session.io_binding(), {}
        for name, array in feeds.items():
            if name in ("num_segments", "scale"):
                self.binding.bind_cpu_input(name, array)
                continue
            self.buffers[name] = DeviceArray.empty(0, array.shape, array.dtype)
            self.update(**{name: array})
            self.binding.bind_input(
                name, "cuda", 0, ELEMENT_TYPES[array.dtype], array.shape, self.buffers[name].address
            )
        for output in session.get_outputs():
            self.binding.bind_output(output.name, "cuda", 0)

    def update(self, **feeds):
        for name, array in feeds.items():
            self.buffers[name].upload(np.asarray(array, self.buffers[name].dtype))
        wait_for_default_stream(0)

    def run(self, run_options=None):
        self.session.run_with_iobinding(self.binding, run_options)

    def results(self, run_options=None):
        self.run(run_options)
        return [array.tolist() for array in self.binding.copy_outputs_to_cpu()]


class Counts(ctypes.Structure):
    """As in tests/cuda/emulator/emulator.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("launches", "sorts", "waits", "graph_launches", "pool_growths")
    )


@contextlib.contextmanager
def counting():
    """What the emulator has been asked to do during the block."""
    before, counts = Counts(), Counts()
    cuda_library().SegopsEmulatorCounts(ctypes.byref(before))
    yield counts
    cuda_library().SegopsEmulatorCounts(ctypes.byref(counts))
    for name, _ in Counts._fields_:
        setattr(counts, name, getattr(counts, name) - getattr(before, name))


def message_of(run, *arguments):
    with pytest.raises(segops.InvalidInputError) as caught:
        run(*arguments)
    return str(caught.value)
