"""The operator workloads on a GPU, with tensors resident there: ``python -m onnx_segops.benchmarks.gpu``.

It uses none of the command line's dependencies, so that it runs on machines with little installed.
"""

import argparse
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from onnx_segops import models
from onnx_segops.benchmarks import operators
from onnx_segops.benchmarks.harness import Bench, Call, Contest, Result, measure_contest
from onnx_segops.benchmarks.inputs import Inputs, Variant
from onnx_segops.benchmarks.timing import median_times, time_once
from onnx_segops.runtime.cuda import OUR_PROVIDER
from onnx_segops.runtime.library import load_library
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import SIGNATURES

_GIGABYTE = 1 << 30
_HOST_INPUTS = {spec.name for signature in SIGNATURES.values() for spec in signature.inputs if spec.host}
# What takes each float32 workload to at least 1 GB.
_SIZES = {"pack": 4, "unpack": 6, "bilinear NCHW": 7, "bilinear NHWC": 7, "nearest NCHW": 7, "split": 1}
_MOVING = set(_SIZES)
_SIZES |= {"merge": 4, "bag": 16, "segment sum": 11, "scatter sum": 4, "gather-scatter": 32}
_SIZES |= {"scatter softmax": 16, "segment softmax": 16}


def _upload(array: np.ndarray) -> ort.OrtValue:
    return ort.OrtValue.ortvalue_from_numpy(array, "gpu", 0, 0x10DE)


@dataclass(frozen=True)
class _Resident:
    """A result that stays on the GPU unless it is looked at."""

    nbytes: int
    download: Callable[[], np.ndarray]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.download()


class GpuBench(Bench):
    """On the emulated build, torch runs on the CPU, and the figures mean nothing."""

    @functools.cached_property
    def device(self) -> str:
        return "cpu" if load_library().cuda == "emulated" else "cuda"

    def ours(self, model: onnx.ModelProto, feeds: Mapping[str, Any], backend: str = "cuda") -> Call:
        session = InferenceSession(model, self.options(), [OUR_PROVIDER])
        binding = session.io_binding()
        for name, array in feeds.items():
            if name in _HOST_INPUTS:
                binding.bind_cpu_input(name, array)
            else:
                binding.bind_ortvalue_input(name, _upload(array))
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda", 0)
        session.run_with_iobinding(binding)

        def download(position: int) -> np.ndarray:
            return np.asarray(binding.copy_outputs_to_cpu()[position])

        results = [
            _Resident(value.tensor_size_in_bytes(), functools.partial(download, k))
            for k, value in enumerate(binding.get_outputs())
        ]

        def call() -> list[_Resident]:
            session.run_with_iobinding(binding)  # It returns when the GPU has finished.
            return results

        return call

    @property
    def has_stock_peers(self) -> bool:
        return False

    def tensor(self, array: np.ndarray) -> Any:
        return super().tensor(array).to(self.device)

    def finished(self, call: Call) -> Call:
        def waited() -> _Resident:
            result = call()
            if self.device == "cuda":
                self.torch.cuda.synchronize()
            last = result[-1] if isinstance(result, tuple) else result
            return _Resident(last.nbytes, lambda: last.cpu().numpy())

        return waited

    @functools.cached_property
    def bandwidth(self) -> float:
        """Of a device-to-device copy, counting bytes read and written."""
        source, target = self.torch.zeros(
            2, _GIGABYTE if self.device == "cuda" else 1024, dtype=self.torch.uint8, device=self.device
        )
        return float(
            2 * source.nbytes / median_times({"": self.finished(lambda: target.copy_(source))}, 0.2)[""]
        )


def _split(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 128)
    x = inputs.rows(4 * inputs.scaled(1 << 18))
    parts = bench.tensor(x).chunk(4)
    peers = {"torch clone": bench.finished(lambda: tuple(part.clone() for part in parts))}
    return Contest(bench.ours(models.split_by_ref(dtype=x.dtype, num=4), {"X": x}), peers, 2 * x.nbytes)


def _against_deterministic(contest: Contest, bench: GpuBench, seconds: float) -> str:
    times = []
    bench.torch.use_deterministic_algorithms(True)
    try:
        for peer in contest.peers.values():
            try:
                times.append(min(time_once(peer), time_once(peer)))
            except RuntimeError:  # It has no deterministic form.
                continue
    finally:
        bench.torch.use_deterministic_algorithms(False)
    return f"{min(times) / seconds:.2f}×" if times else "none"


def _row(name: str, result: Result, deterministic: str) -> str:
    share = (result.floor_seconds or 0) / result.seconds
    is_met = share >= 0.8 if name in _MOVING else result.ratio >= 1
    cells = f"{result.seconds * 1e3:9.3f}{share:9.0%}{result.ratio:10.2f}×{deterministic:>15}"
    return f"{result.name:26}{cells}  {'' if is_met else 'MISSED'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="a factor on the workloads' sizes")
    size, bench = parser.parse_args().size, GpuBench(seconds=0.2)
    if bench.torch is None:
        raise SystemExit("error: the GPU benchmark needs torch")
    families = {name: family for name, (family, _) in operators.FAMILIES.items()} | {"split": _split}
    print(f"{'workload':26}{'ms':>9}{'of copy':>9}{'vs torch':>11}{'deterministic':>15}", flush=True)
    for name, family in families.items():
        for dtype, factor in ((np.float32, 1), (np.float16, 2)):
            contest = family(Variant(dtype=dtype, size=_SIZES[name] * factor * size), bench)
            result = measure_contest(f"{name}, {np.dtype(dtype)}", 1, contest, bench)
            deterministic = "" if name in _MOVING else _against_deterministic(contest, bench, result.seconds)
            print(_row(name, result, deterministic), flush=True)
            del contest
    print(f"A copy moves {bench.bandwidth / 1e12:.2f} TB/s. Targets: moving operators at 80% of that;")
    print("reductions level with torch's fastest, and twice as fast as its deterministic mode.")
    if bench.device == "cpu":
        print("This is the emulated build: the results were checked, and the times mean nothing.")


if __name__ == "__main__":
    main()
