"""``bench --models``."""

import importlib.util
from pathlib import Path

import click

from onnx_segops.benchmarks.harness import Bench
from onnx_segops.benchmarks.timing import format_seconds
from onnx_segops.benchmarks.whole_models import Export, ModelResult, measure
from onnx_segops.cli.display import print_table, with_progress
from onnx_segops.cli.files import whole_file

_HEADERS = ["model", "before", "after", "eager torch", "faster than eager", "target", "MB before", "MB after"]


def run_models(exports: list[Export], bench: Bench, size: float, chart: Path | None) -> list[ModelResult]:
    if chart is not None and chart.suffix not in (".svg", ".png"):
        raise click.BadParameter("expected a .svg or .png file", param_hint="--chart")
    if chart is not None and importlib.util.find_spec("matplotlib") is None:
        raise click.UsageError("--chart needs matplotlib: install onnx-segops[bench]")
    results = [measure(export, bench, size) for export in with_progress(exports, lambda export: export.name)]
    print_table(
        [*_HEADERS, "MB, repeated", "batch 1"], [_row(result, judged=size == 1) for result in results]
    )
    click.echo(
        f"\n{bench.threads} threads. Memory is the peak of one run; in repeated runs onnxruntime adds its "
        "memory pattern. Batch 1 is the speed-up over stock onnxruntime on a single example."
    )
    if chart is not None:
        from onnx_segops.benchmarks.whole_models_chart import draw

        with whole_file(chart) as partial:
            draw(results, bench.threads, partial, chart.suffix[1:])
    return results


def _row(result: ModelResult, judged: bool) -> list[str]:
    missed = f" MISSED: {', '.join(result.misses)}" if result.misses else ""
    memories = result.memory_before, result.memory_after, result.memory_repeated
    return [
        result.name,
        *map(format_seconds, (result.before, result.after, result.eager)),
        f"{result.ratio:.2f}×",
        f"{result.target:.2g}×{missed}" if judged else "",
        *("" if memory is None else f"{memory:.0f}" for memory in memories),
        f"{result.single_speedup:.1f}×",
    ]
