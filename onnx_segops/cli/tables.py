"""``optimize --quantize-tables``."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
import onnx

from onnx_segops.cli.display import print_table
from onnx_segops.cli.files import write_model
from onnx_segops.cli.verification import measure_drift
from onnx_segops.passes.tables.quantizing import TableReport, quantized


def write_quantized(
    model: onnx.ModelProto,
    source: Path,
    target: Path,
    precision: str,
    inputs: Sequence[Path],
    tolerance: float | None,
) -> list[TableReport]:
    """The new rows wait beside the target, since a temporary folder elsewhere may lie in memory."""
    with tempfile.TemporaryDirectory(".partial", ".segops-", Path(os.path.realpath(target)).parent) as folder:
        smaller, reports = quantized(model, source.absolute().parent, precision, Path(folder, "data"))
        _print(reports, precision)
        place = Path(folder, "model")
        place.touch()
        if inputs:
            measure_drift((model, source), (smaller, place), inputs, tolerance)
        write_model(smaller, place, target)
    return reports


def _print(reports: Sequence[TableReport], precision: str) -> None:
    if done := [report for report in reports if report.reason is None]:
        before, after = sum(r.bytes_before for r in done), sum(r.bytes_after for r in done)
        click.echo(f"Tables stored as {precision}, from {before:,} to {after:,} bytes:")
        print_table(
            ["Table", "Shape", "Bytes before", "Bytes after", "Largest error", "Relative error"],
            map(_row, done),
        )
    else:
        click.echo("No table was quantized.")
    if len(done) < len(reports):
        click.echo("Tables left as they are:")
    for report in reports:
        if report.reason is not None:
            click.echo(f"  {report}")


def _row(report: TableReport) -> list[str]:
    sizes = f"{report.bytes_before:,}", f"{report.bytes_after:,}"
    return [
        report.name,
        str(list(report.shape)),
        *sizes,
        f"{report.max_error:.3g}",
        f"{report.relative_error:.2%}",
    ]
