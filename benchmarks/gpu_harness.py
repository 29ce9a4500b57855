"""Runs the product and torch on tensors that stay on the GPU."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench, Call, last_of
from onnx_segops.benchmarks.timing import median_times
from onnx_segops.runtime.backends.cuda.device_arrays import DeviceArray
from onnx_segops.runtime.backends.cuda.library import wait_for_default_stream
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, OUR_PROVIDER, builtin_provider_works
from onnx_segops.runtime.library import load_library
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.types import ELEMENT_TYPES

_HOST_INPUTS = {spec.name for signature in SIGNATURES.values() for spec in signature.inputs if spec.host}


class BoundRun:
    """A session with its inputs and outputs bound on the GPU. Calling it runs it, and waits."""

    def __init__(self, session: InferenceSession, feeds: Mapping[str, np.ndarray], device: str) -> None:
        self._session, self._binding, self._device = session, session.io_binding(), device
        self._buffers = []
        for name, array in feeds.items():
            if name in _HOST_INPUTS:
                self._binding.bind_cpu_input(name, array)
                continue
            self._buffers.append(buffer := DeviceArray.empty(0, array.shape, array.dtype))
            buffer.upload(array)
            self._binding.bind_input(name, "cuda", 0, ELEMENT_TYPES[array.dtype], array.shape, buffer.address)
        wait_for_default_stream(0)
        for output in session.get_outputs():
            self._binding.bind_output(output.name, "cuda", 0)
        session.run_with_iobinding(self._binding)
        self._outputs = self._read_outputs()

    def _read_outputs(self) -> list[Any]:
        """Later runs write to the same memory. torch cannot see the emulator's, and gets a copy."""
        import torch

        if self._device == "cpu":
            return [torch.from_numpy(array) for array in self._binding.copy_outputs_to_cpu()]
        return [torch.from_dlpack(value._get_c_value()) for value in self._binding.get_outputs()]

    def __call__(self) -> list[Any]:
        self._session.run_with_iobinding(self._binding)
        return self._outputs


@dataclass(frozen=True)
class GpuBench(Bench):
    """On the emulated build, torch runs on the CPU, and the figures mean nothing."""

    profiles: bool = False
    has_stock_peers = False

    @functools.cached_property
    def device(self) -> str:
        return "cpu" if load_library().cuda == "emulated" else "cuda"

    @property
    def provider(self) -> str:
        return CUDA_PROVIDER if builtin_provider_works() else OUR_PROVIDER

    def ours(
        self, model: onnx.ModelProto, feeds: Mapping[str, Any], backend: str = "cuda", captures: bool = False
    ) -> Call:
        settings = {"enable_cuda_graph": 1} if captures else {}
        if self.provider == CUDA_PROVIDER:
            settings["use_tf32"] = 0  # As in torch.
        options = self.options()
        options.log_severity_level = 4
        session = InferenceSession(model, options, [(self.provider, settings)], backend=backend)
        run = BoundRun(session, feeds, self.device)
        if self.profiles and not captures:
            self._print_kernels(run)
        return run

    def _print_kernels(self, run: Call, repeats: int = 5) -> None:
        profiler = self.torch.profiler
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(repeats):
                run()
        for event in sorted(profile.key_averages(), key=lambda event: -event.device_time_total):
            if event.device_time_total:
                name = re.sub(r"void |\w+::|\(anonymous namespace\)::", "", event.key)[:70]
                print(f"  {event.device_time_total / repeats:9.1f} µs {event.count // repeats:3} × {name}")

    def tensor(self, array: np.ndarray) -> Any:
        return super().tensor(array).to(self.device)

    def finished(self, call: Call) -> Call:
        wait = self.torch.cuda.synchronize if self.device == "cuda" else self.torch.cpu.synchronize

        def waited() -> Any:
            result = call()
            wait()
            return result

        return waited

    def compare(self, what: str, found: Any, expected: Any, tolerance: float) -> None:
        """On the GPU, since fetching gigabytes would take most of the benchmark's time."""
        ours, theirs = last_of(found).float(), last_of(expected).float()
        if ours.shape != theirs.shape:
            raise RuntimeError(f"{what} gives shape {theirs.shape}, and we give {ours.shape}")
        error, scale = float((ours - theirs).abs().max()), float(theirs.abs().max())
        if not error <= tolerance * scale:
            raise RuntimeError(f"{what} differs from our result by {error:g}, in values up to {scale:g}")

    @functools.cached_property
    def bandwidth(self) -> float:
        """Of a device-to-device copy, counting bytes read and written."""
        size = 1 << (31 if self.device == "cuda" else 10)
        source, target = self.torch.zeros(2, size, dtype=self.torch.uint8, device=self.device)
        return 2 * size / median_times({"": self.finished(lambda: target.copy_(source))}, self.seconds)[""]
