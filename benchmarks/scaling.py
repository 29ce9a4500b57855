"""The operators' time and memory, by the input's size: ``python -m onnx_segops.benchmarks.scaling``."""

import multiprocessing
import re
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import onnx

from onnx_segops.benchmarks.harness import Bench, Call
from onnx_segops.benchmarks.inputs import Variant
from onnx_segops.benchmarks.operators import FAMILIES
from onnx_segops.benchmarks.timing import format_seconds, median_times, megabytes
from onnx_segops.cli.display import print_table, with_progress


@dataclass(frozen=True)
class _Alone(Bench):
    """Has no peers, and notes how far the first run raises the resident memory."""

    rises: list[float] = field(default_factory=list)
    torch = None
    has_stock_peers = False

    def ours(self, model: onnx.ModelProto, feeds: Mapping[str, Any], backend: str = "cpu") -> Call:
        call = super().ours(model, feeds, backend)
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of making the inputs.
        before = megabytes("VmRSS")
        call()
        self.rises.append(megabytes("VmHWM", before) or 0)
        return call


def _measure(family: str, size: float) -> tuple[float, float]:
    bench = _Alone()
    contest = FAMILIES[family][0](Variant(size=size), bench)
    return median_times({"ours": contest.ours}, bench.seconds)["ours"], bench.rises[0]


def _row(family: str, size: float) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        (time, memory), (long, large) = fresh.map(_measure, [family] * 2, [size, 10 * size])
    times = [format_seconds(time), format_seconds(long), f"{long / time:.1f}×"]
    return [family, *times, f"{memory:.1f}", f"{large:.1f}", f"{large / memory:.1f}×" if memory else ""]


@click.command()
@click.option("--size", type=click.FloatRange(0, min_open=True), default=1, help="Of the smaller input.")
@click.option("--only", metavar="REGEX", default="", help="Run the workloads whose names match.")
def main(size: float, only: str) -> None:
    """Run each workload at two sizes, the second ten times the first. Needs Linux."""
    families = [family for family in FAMILIES if re.search(only, family)]
    rows = [_row(family, size) for family in with_progress(families, str)]
    print_table(["workload", "time", "at 10×", "growth", "MB", "at 10×", "growth"], rows)


if __name__ == "__main__":
    main()
