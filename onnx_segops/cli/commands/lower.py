from pathlib import Path

import click

from onnx_segops.cli.files import EXISTING_FILE, NEW_FILE, check_target, report_written, write_model
from onnx_segops.graph.files import ModelFile
from onnx_segops.passes.lower import lower


@click.command("lower")
@click.argument("source", type=EXISTING_FILE)
@click.argument("target", type=NEW_FILE)
def command(source: Path, target: Path) -> None:
    """Replace every ai.segops node in SOURCE by standard ONNX operators, and write TARGET."""
    given = ModelFile(source)
    check_target(given, target)
    write_model(lower(given), source, target)
    report_written(target)
