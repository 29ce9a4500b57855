import contextlib
import dataclasses
import sys
from pathlib import Path

import click

from onnx_segops.cli.display import print_findings, print_json
from onnx_segops.cli.files import EXISTING_FILE, NEW_FILE, check_target, report_written, write_model
from onnx_segops.cli.tables import write_quantized
from onnx_segops.cli.verification import verify
from onnx_segops.graph.files import ModelFile
from onnx_segops.passes.lower import make_portable
from onnx_segops.passes.optimize import rewrite
from onnx_segops.passes.tables.quantizing import PRECISIONS, require_version
from onnx_segops.schemas import DOMAIN_VERSION


@click.command("optimize")
@click.argument("source", type=EXISTING_FILE)
@click.argument("target", type=NEW_FILE)
@click.option(
    "--verify",
    "inputs",
    metavar="INPUTS.npz",
    type=EXISTING_FILE,
    multiple=True,
    help="Compare with the original on these inputs, and write nothing on a mismatch. Repeatable.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="The relative difference that --verify allows between floats.  [default: 1e-4 for float32]",
)
@click.option(
    "--quantize-tables",
    "precision",
    type=click.Choice(list(PRECISIONS)),
    help="Store the bags' tables in FBGEMM's row-wise layout. --verify then also says how far that moves "
    "the outputs, and holds them to --tolerance if it is given.",
)
@click.option(
    "--portable", is_flag=True, help="Embed standard forms, so that stock onnxruntime runs TARGET too."
)
@click.option(
    "--repair",
    is_flag=True,
    help="Give a faulty export the meaning that it had in its framework. --verify then compares with the "
    "original as repaired.",
)
@click.option(
    "--domain-version",
    type=click.IntRange(1, DOMAIN_VERSION),
    help="Write only what this version of ai.segops has, for servers that run an older library.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document, and the rest to standard error."
)
def command(
    source: Path,
    target: Path,
    inputs: tuple[Path, ...],
    tolerance: float | None,
    precision: str | None,
    portable: bool,
    repair: bool,
    domain_version: int | None,
    as_json: bool,
) -> None:
    """Replace the slow spellings of segment operations in SOURCE, and write TARGET."""
    if tolerance is not None and not inputs:
        raise click.UsageError("--tolerance needs --verify")
    if precision:
        require_version(domain_version)
    given = ModelFile(source)
    check_target(given, target, *inputs)
    outcome = rewrite(given, repair, domain_version=domain_version)
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        if outcome.model is None:
            click.echo("Nothing to rewrite.")
        print_findings(outcome.findings, done=True)
        model = outcome.model or given.model
        model = make_portable(model) if portable else model
        if inputs:
            is_repaired = any(finding.kind == "repaired" for finding in outcome.findings)
            repaired = (
                rewrite(given, repair, fuse=False, domain_version=domain_version).model
                if is_repaired
                else None
            )
            if is_repaired:
                click.echo(
                    "The original is wrong, so --verify compares with it as repaired, before any rewrite."
                )
            verify(given, model, inputs, tolerance, repaired)
        more = {}
        if precision:
            tables = write_quantized(model, source, target, precision, inputs, tolerance)
            more["tables"] = [*map(dataclasses.asdict, tables)]
        else:
            write_model(model, source, target)
        report_written(target)
    if as_json:
        print_json(
            outcome.findings,
            model=click.format_filename(source),
            written=click.format_filename(target),
            **more,
        )
