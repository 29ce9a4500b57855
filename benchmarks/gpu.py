"""Benchmarks on a GPU, with tensors resident there: ``python -m onnx_segops.benchmarks.gpu``.

A row that fails does not stop the others. Without onnxruntime-gpu, the standard operators of whole models
run on the CPU.
"""

import argparse
import functools
import gc
import re
import sys
import traceback
from collections.abc import Callable

import numpy as np

from onnx_segops import models
from onnx_segops.benchmarks import gpu_models, operators
from onnx_segops.benchmarks.gpu_harness import GpuBench
from onnx_segops.benchmarks.harness import Bench, Contest, measure_contest
from onnx_segops.benchmarks.inputs import Inputs, Variant
from onnx_segops.benchmarks.timing import time_once

Rows = dict[str, Callable[[], str]]

# What takes each float32 workload to at least 1 GB.
_SIZES = {"pack": 4, "unpack": 6, "bilinear NCHW": 7, "bilinear NHWC": 7, "nearest NCHW": 7, "split": 1}
_MOVING = set(_SIZES)
_SIZES |= {"merge": 4, "bag": 16, "segment sum": 11, "scatter sum": 4, "gather-scatter": 32}
_SIZES |= {"scatter softmax": 16, "segment softmax": 16}
# And what takes these to 32 segments.
_SMALL_SIZES = {"pack": 1 / 128, "bag": 1 / 64, "segment sum": 1 / 128, "scatter sum": 32e-5}
_SMALL_SIZES |= {"gather-scatter": 64e-5, "scatter softmax": 32e-5, "segment softmax": 32e-5}


def _split(variant: Variant, bench: Bench) -> Contest:
    inputs = Inputs(variant, 128)
    x = inputs.rows(4 * inputs.scaled(1 << 18))
    parts = bench.tensor(x).chunk(4)
    peers = {"torch clone": bench.finished(lambda: tuple(part.clone() for part in parts))}
    return Contest(bench.ours(models.split_by_ref(dtype=x.dtype, num=4), {"X": x}), peers, 2 * x.nbytes)


_FAMILIES = {name: family for name, (family, _) in operators.FAMILIES.items()} | {"split": _split}


def _deterministic_seconds(contest: Contest, bench: GpuBench) -> float:
    times = [np.inf]
    bench.torch.use_deterministic_algorithms(True)
    try:
        for peer in contest.peers.values():
            try:
                times.append(min(time_once(peer) for _ in range(3)))
            except RuntimeError:  # It has no deterministic form.
                continue
    finally:
        bench.torch.use_deterministic_algorithms(False)
    return min(times)


def _large(title: str, name: str, variant: Variant, bench: GpuBench) -> str:
    contest = _FAMILIES[name](variant, bench)
    result = measure_contest(title, 1, contest, bench)
    share = (result.floor_seconds or 0) / result.seconds
    row = f"{title:26}{result.seconds * 1e3:9.3f}{share:9.0%}{result.ratio:10.2f}×"
    if name in _MOVING:
        return row + f"{'MISSED':>23}" * (share < 0.8)
    deterministic = _deterministic_seconds(contest, bench) / result.seconds
    return f"{row}{deterministic:14.2f}×" + "  MISSED" * (result.ratio < 1 or deterministic < 2)


def _small(name: str, bench: GpuBench) -> str:
    result = measure_contest(name, 1, _FAMILIES[name](Variant(size=_SMALL_SIZES[name]), bench), bench)
    return f"{name:26}{result.seconds * 1e6:9.1f}{result.peer_seconds * 1e6:9.1f}"


def _operators(bench: GpuBench, size: float) -> tuple[str, Rows]:
    rows: Rows = {}
    for name in _FAMILIES:
        for dtype, factor in ((np.float32, 1), (np.float16, 2)):
            title = f"{name}, {np.dtype(dtype)}"
            variant = Variant(dtype=dtype, size=_SIZES[name] * factor * size)
            rows[title] = functools.partial(_large, title, name, variant, bench)
    return f"{'workload':26}{'ms':>9}{'of copy':>9}{'vs torch':>11}{'deterministic':>15}", rows


_TABLES: dict[str, Callable[[GpuBench, float], tuple[str, Rows]]] = {
    "operators": _operators,
    "small": lambda bench, _: (
        f"{'32 segments, in µs':26}{'ours':>9}{'torch':>9}",
        {name: functools.partial(_small, name, bench) for name in _SMALL_SIZES},
    ),
    "models": lambda bench, size: (gpu_models.HEADER, gpu_models.rows(bench, size)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="a factor on the workloads' sizes")
    parser.add_argument("--table", choices=_TABLES, action="append", help="all by default")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the rows")
    parser.add_argument("--profile", action="store_true", help="list each row's kernels above it")
    arguments = parser.parse_args()
    bench = GpuBench(seconds=0.2, profiles=arguments.profile)
    if bench.torch is None:
        raise SystemExit("error: the GPU benchmark needs torch")
    if bench.device == "cpu":
        print("This is the emulated build: the results are checked, and the times mean nothing.")
    else:
        print(f"{bench.torch.cuda.get_device_name()}, through {bench.provider}.", end=" ")
        print(f"A copy moves {bench.bandwidth / 1e12:.2f} TB/s.")
    failures = 0
    for table in arguments.table or _TABLES:
        header, rows = _TABLES[table](bench, arguments.size)
        print(f"\n{header}", flush=True)
        for name in filter(re.compile(arguments.only).search, rows):
            try:
                print(rows[name](), flush=True)
            except Exception:
                failures += 1
                print(f"{name:26}FAILED\n{traceback.format_exc()}", flush=True)
            gc.collect()
            bench.torch.cuda.empty_cache()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
