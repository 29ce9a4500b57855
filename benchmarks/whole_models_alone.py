"""Runs a model in a process of its own, where its memory can be measured and disturbs nothing else."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench
from onnx_segops.benchmarks.timing import median_times, megabytes, time_once

_LONG_RUN = 0.5  # seconds


class Usage(NamedTuple):
    """The memory is the peak above that of the loaded inputs, after one run and after more. Linux only."""

    seconds: float
    megabytes: float | None
    megabytes_repeated: float | None


def run_alone(model: onnx.ModelProto, feeds: Mapping[str, Any], threads: int) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        np.savez(Path(folder, "feeds.npz"), **feeds)
        command = [sys.executable, "-m", __name__, folder, str(threads)]
        finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(
            f"the model's process ended with status {finished.returncode}: {finished.stderr[-300:]}"
        )
    return Usage(*json.loads(finished.stdout))


def _measure(folder: str, threads: str) -> Usage:
    model, feeds = onnx.load(Path(folder, "model.onnx")), dict(np.load(Path(folder, "feeds.npz")))
    base = megabytes("VmRSS")
    run = Bench(int(threads)).ours(model, feeds)
    first = time_once(run)
    once = megabytes("VmHWM", base)
    seconds = min(first, time_once(run)) if first > _LONG_RUN else median_times({"run": run}, 0.1, 3)["run"]
    return Usage(seconds, once, megabytes("VmHWM", base))


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
