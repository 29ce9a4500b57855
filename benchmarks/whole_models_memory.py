"""The memory that a model takes, measured in a process of its own."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench

_STATUS = Path("/proc/self/status")


def peak_megabytes(model: onnx.ModelProto, feeds: Mapping[str, Any], threads: int) -> float | None:
    """How far a session and two runs raise the resident memory above that of the inputs. Linux only."""
    if not _STATUS.exists():
        return None
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        np.savez(Path(folder, "feeds.npz"), **feeds)
        command = [sys.executable, "-m", __name__, folder, str(threads)]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def _megabytes(field: str) -> float:
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def _main(folder: str, threads: str) -> None:
    model, feeds = onnx.load(Path(folder, "model.onnx")), dict(np.load(Path(folder, "feeds.npz")))
    start = _megabytes("VmRSS")
    run = Bench(int(threads)).ours(model, feeds)
    run()
    run()  # onnxruntime plans its memory anew after the first run.
    print(_megabytes("VmHWM") - start)


if __name__ == "__main__":
    _main(*sys.argv[1:])
