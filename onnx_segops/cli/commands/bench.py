import dataclasses
import importlib.util
import json
import re
import statistics
from pathlib import Path
from typing import Any

import click

from onnx_segops.benchmarks import geometry, operators, products, small_inputs, sweep, whole_models
from onnx_segops.benchmarks.data_file import write_csv
from onnx_segops.benchmarks.harness import Bench, Result, measure
from onnx_segops.benchmarks.timing import format_seconds
from onnx_segops.benchmarks.whole_models import Export, ModelResult
from onnx_segops.cli.display import print_table, with_progress
from onnx_segops.cli.files import NEW_FILE, whole_file


@click.command("bench")
@click.option("--sweep", "is_sweep", is_flag=True, help="Run other widths, types, skews and sizes instead.")
@click.option("--models", is_flag=True, help="Run whole models before and after optimize instead.")
@click.option("--chart", type=NEW_FILE, help="With --models, draw the results into this .svg or .png file.")
@click.option("--only", metavar="REGEX", default="", help="Run the workloads whose names match.")
@click.option("--threads", type=click.IntRange(1), default=2, show_default=True)
@click.option("--quick", is_flag=True, help="A trial on small inputs. The targets do not apply to it.")
@click.option("--json", "json_path", type=NEW_FILE, help="Also write the results to this file.")
@click.option("--csv", "csv_path", type=NEW_FILE, help="Also write the table, and the machine, to this file.")
def command(
    is_sweep: bool,
    models: bool,
    chart: Path | None,
    only: str,
    threads: int,
    quick: bool,
    json_path: Path | None,
    csv_path: Path | None,
) -> None:
    """Time the operators against torch and stock onnxruntime."""
    size, bench = (0.02, Bench(threads, seconds=0.02)) if quick else (1, Bench(threads))
    if (models and (is_sweep or csv_path)) or (chart and not models):
        raise click.UsageError("--chart needs --models, which does not go with --sweep or --csv")
    if models:
        exports = _matching(whole_models.exports(bench, size), only)
        _write_json(json_path, _run_models(exports, bench, size, chart))
        return
    suite = (
        sweep.workloads(size)
        if is_sweep
        else operators.workloads(size)
        + geometry.workloads(size)
        + products.workloads(size)
        + small_inputs.workloads()
    )
    chosen = _matching(suite, only)
    if bench.torch is None:
        click.echo("torch is not installed, so its peers are missing and the targets do not apply.", err=True)
    results: list[Result] = []
    try:
        for workload in with_progress(chosen, lambda w: w.name):
            results.append(measure(workload, bench))
    finally:  # The sweep takes minutes, so an interruption keeps the rows that are done.
        if results:
            _report(results, bench, judged=not quick and bench.torch is not None)
            _write_json(json_path, results)
            if csv_path:
                with whole_file(csv_path) as partial:
                    write_csv(partial, results, threads)


def _run_models(exports: list[Export], bench: Bench, size: float, chart: Path | None) -> list[ModelResult]:
    if chart is not None and chart.suffix not in (".svg", ".png"):
        raise click.BadParameter("expected a .svg or .png file", param_hint="--chart")
    if chart is not None and importlib.util.find_spec("matplotlib") is None:
        raise click.UsageError("--chart needs matplotlib: install onnx-segops[bench]")
    results = [whole_models.measure(e, bench, size) for e in with_progress(exports, lambda e: e.name)]
    headers = ["model", "before", "after", "eager torch", "torch.compile", "faster than both", "target"]
    headers += ["MB before", "MB after", "MB, repeated", "batch 1"]
    print_table(headers, [_model_row(result, judged=size == 1) for result in results])
    click.echo(
        f"\n{bench.threads} threads. Memory is the peak of one run; in repeated runs onnxruntime adds its "
        "memory pattern. Batch 1 is the speed-up over stock onnxruntime on a single example."
    )
    if len(ratios := [result.ratio for result in results if result.is_standard]) > 1:
        mean = statistics.geometric_mean(ratios)
        click.echo(
            f"The geometric mean over {len(ratios)} standard graph networks is {mean:.1f}×; the target is 4×."
        )
    if chart is not None:
        from onnx_segops.benchmarks.whole_models_chart import draw

        with whole_file(chart) as partial:
            draw(results, bench.threads, partial, chart.suffix[1:])
    return results


def _model_row(result: ModelResult, judged: bool) -> list[str]:
    missed = f" MISSED: {', '.join(result.misses)}" if result.misses else ""
    memories = result.memory_before, result.memory_after, result.memory_repeated
    return [
        result.name,
        *map(format_seconds, (result.before, result.after, result.eager, result.compiled)),
        f"{result.ratio:.2f}×",
        f"{result.target:.2g}×{missed}" if judged else "",
        *("" if memory is None else f"{memory:.0f}" for memory in memories),
        f"{result.single_speedup:.1f}×",
    ]


def _report(results: list[Result], bench: Bench, judged: bool) -> None:
    headers = ["workload", "ours", "floor", "fastest peer", "its time", "faster by", "target"]
    print_table(headers, [_row(result, judged) for result in results])
    click.echo(
        f"\n{bench.threads} threads. The floor assumes {bench.bandwidth / 1e9:.1f} GB/s, measured here."
    )


def _matching(suite: list[Any], pattern: str) -> list[Any]:
    try:
        chosen = [workload for workload in suite if re.search(pattern, workload.name)]
    except re.error as error:
        raise click.BadParameter(
            f"{pattern!r} is no regular expression: {error}", param_hint="--only"
        ) from None
    if not chosen:
        raise click.BadParameter(f"no workload matches {pattern!r}", param_hint="--only")
    return chosen


def _write_json(path: Path | None, results: list[Any]) -> None:
    if path is not None:
        with whole_file(path) as partial:
            partial.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=1))


def _row(result: Result, judged: bool) -> list[str]:
    floor = "" if result.floor_seconds is None else format_seconds(result.floor_seconds)
    target = f"{result.target:.2g}×" + (" MISSED" if result.ratio < result.target else "") if judged else ""
    peer = [result.peer, format_seconds(result.peer_seconds), f"{result.ratio:.2f}×"]
    return [result.name, format_seconds(result.seconds), floor, *peer, target]
