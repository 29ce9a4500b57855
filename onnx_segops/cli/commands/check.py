import contextlib
import textwrap
from collections import Counter
from pathlib import Path

import click
import onnx

from onnx_segops.cli.display import print_findings, print_json
from onnx_segops.cli.files import EXISTING_FILE
from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.files import ModelFile
from onnx_segops.graph.graphs import FINDING, model_nodes, node_label
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.optimize import diagnose
from onnx_segops.passes.rewrite.hazards.paddle_resize import ScalarScale
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.checker import check_model


@click.command("check")
@click.argument("model", type=EXISTING_FILE)
@click.option("--strict", is_flag=True, help="Fail if MODEL is known to be exported wrongly.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def command(model: Path, strict: bool, as_json: bool) -> None:
    """Validate MODEL, and show what optimize would do and any signs of a faulty export."""
    given = ModelFile(model)
    with validated(given) as proto:
        unloadable = _known_cause(given)
    counts = Counter(node.op_type for node in model_nodes(proto) if node.domain == DOMAIN)
    name, findings = click.format_filename(model), diagnose(given)
    programs = [
        {
            "node": node_label(node, FINDING),
            "program": onnx.helper.get_node_attr_value(node, "program").decode(),
        }
        for node in model_nodes(proto)
        if (node.domain, node.op_type) == (DOMAIN, "MessagePassing")
    ]
    if as_json:
        extra = {"programs": programs} if programs else {}
        print_json(findings, model=name, operators=dict(sorted(counts.items())), **extra)
    else:
        listed = ", ".join(f"{count} {op}" for op, count in sorted(counts.items())) or "none"
        click.echo(f"{name} is {'not ' if unloadable else ''}valid. {DOMAIN} nodes: {listed}.")
        for found in programs:
            click.echo(f"{found['node']} runs:\n{textwrap.indent(found['program'].strip(), '  ')}")
        print_findings(findings, done=False)
    if unloadable:
        raise InvalidModelError(f"{unloadable.node}: {unloadable.message} [{unloadable.rule}]")
    if strict and (faults := sorted({finding.rule for finding in findings if finding.kind == "wrong"})):
        raise InvalidModelError(f"'{name}' was exported wrongly: {', '.join(faults)}")


def _known_cause(given: ModelFile) -> Finding | None:
    """Runs the checker. Where a converter's known fault makes it fail, that says more, and has a cure."""
    try:
        check_model(given)
    except InvalidModelError:
        with contextlib.suppress(InvalidModelError):
            for finding in diagnose(given):
                if finding.rule == ScalarScale.name:
                    return finding
        raise
    return None
