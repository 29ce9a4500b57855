from collections import Counter
from pathlib import Path

import click

from onnx_segops.cli.display import print_findings
from onnx_segops.cli.files import EXISTING_FILE
from onnx_segops.graph.files import ModelFile
from onnx_segops.graph.graphs import model_nodes
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.optimize import diagnose
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.checker import check_model


@click.command("check")
@click.argument("model", type=EXISTING_FILE)
def command(model: Path) -> None:
    """Validate MODEL, and show what optimize would do and any signs of a faulty export."""
    given = ModelFile(model)
    with validated(given) as proto:
        check_model(given)
    counts = Counter(node.op_type for node in model_nodes(proto) if node.domain == DOMAIN)
    listed = ", ".join(f"{count} {op}" for op, count in sorted(counts.items())) or "none"
    click.echo(f"{click.format_filename(model)} is valid. {DOMAIN} nodes: {listed}.")
    print_findings(diagnose(given), done=False)
