"""Writes results as a CSV file, in which each row names the machine."""

import csv
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from onnx_segops.benchmarks.harness import Result


def write_csv(path: Path, results: Sequence[Result], threads: int) -> None:
    machine = [_processor(), threads]
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(
            ["workload", "ours_ms", "floor_ms", "fastest_peer", "faster_by", "processor", "threads"]
        )
        for row in results:
            times = [f"{time * 1e3:.4g}" if time else "" for time in (row.seconds, row.floor_seconds)]
            rows.writerow([row.name, *times, row.peer, f"{row.ratio:.2f}", *machine])


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"^model name\s*: (.+)", info.read_text() if info.exists() else "", re.MULTILINE)
    return name[1] if name else platform.machine()
