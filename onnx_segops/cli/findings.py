"""Shows what ``optimize`` and ``diagnose`` found."""

from collections.abc import Sequence

import click

from onnx_segops.passes.analysis.findings import Finding


def print_findings(findings: Sequence[Finding], done: bool) -> None:
    """``done`` says whether the rewrites have been made, or are only possible."""
    headings = {
        "rewrite": "Rewritten" if done else "onnx-segops optimize can rewrite",
        "left": "Left alone",
        "wrong": "Known to be exported wrongly (optimize keeps these results)",
        "risk": "At risk in the original" if done else "At risk",
    }
    for kind, heading in headings.items():
        if chosen := [finding for finding in findings if finding.kind == kind]:
            click.echo(f"{heading}:")
        for finding in chosen:
            rule = f" [{finding.rule}]" if finding.rule else ""
            click.echo(f"  {finding.node}{' ->' if kind == 'rewrite' else ':'} {finding.message}{rule}")
